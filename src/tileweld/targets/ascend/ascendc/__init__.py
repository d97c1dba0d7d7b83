"""Prints device code as Ascend C."""
