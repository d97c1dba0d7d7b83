"""Huawei's Ascend NPUs: the tile IR, printed as HIVM. Internal. Nothing here has run on a device."""
