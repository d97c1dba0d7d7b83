"""GE's check that some kernel library runs a TransData.

The real libraries' tables come with Huawei's operator package and are not public. This one stands in for them.
"""

from .numbers import Primary

_PLAIN_PARTNERS = {
    Primary.NC1HWC0: (Primary.NCHW, Primary.NHWC),
    Primary.NDC1HWC0: (Primary.NCDHW, Primary.NDHWC),
    Primary.FRACTAL_Z: (Primary.NCHW, Primary.NHWC, Primary.HWCN),
    Primary.FRACTAL_Z_3D: (Primary.NCDHW, Primary.NDHWC, Primary.DHWCN),
    Primary.FRACTAL_NZ: (Primary.ND,),
    Primary.C1HWNCoC0: (Primary.HWCN,),
}


def converts(a: Primary, b: Primary) -> bool:
    """In both directions, and for any type: the AI CPU takes those that are too wide for an AI Core."""
    return a in _PLAIN_PARTNERS.get(b, ()) or b in _PLAIN_PARTNERS.get(a, ())
