"""GE's check that some kernel library runs a conversion.

The real libraries' tables come with Huawei's operator package and are not public. `ENGINE` stands in for them.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .blocked import BLOCKED
from .numbers import Primary
from .operators import Operator

_PLAIN_PARTNERS = {
    Primary.NC1HWC0: (Primary.NCHW, Primary.NHWC),
    Primary.NDC1HWC0: (Primary.NCDHW, Primary.NDHWC),
    Primary.FRACTAL_Z: (Primary.NCHW, Primary.NHWC, Primary.HWCN),
    Primary.FRACTAL_Z_3D: (Primary.NCDHW, Primary.NDHWC, Primary.DHWCN),
    Primary.FRACTAL_NZ: (Primary.ND,),
    Primary.C1HWNCoC0: (Primary.HWCN,),
}
_WIDEST_ON_AI_CORE = 4  # bytes


@dataclass(frozen=True)
class Library:
    name: str
    checks: Mapping[str, Callable[[Operator], str | None]]  # by op type; each gives its reason to refuse, or None


@dataclass(frozen=True)
class Verdict:
    succeeded: bool  # whether the question could be asked
    library: str | None = None  # the one that accepts
    reason: str = ""  # what libraries wrote when they refused, even if a later one accepts

    @property
    def supported(self) -> bool:
        return self.library is not None


@dataclass(frozen=True)
class Engine:
    libraries: tuple[Library, ...] | None  # None until it is initialised

    def check(self, op: Operator, only: str | None = None) -> Verdict:
        """Asks each library that lists the op's type, or only the named one, until one accepts."""
        if self.libraries is None:
            logging.getLogger(__name__).error("GELib is not initialized!")
            return Verdict(False)
        listing = [library for library in self.libraries if op.type in library.checks]
        if not listing:
            return Verdict(False, reason=f"Cannot get op info by op type {op.type}")
        reasons: list[str] = []
        for library in listing:
            if only in (None, library.name):
                if (reason := library.checks[op.type](op)) is None:
                    return Verdict(True, library.name, " ".join(reasons))
                reasons.append(reason)
        return Verdict(True, reason=" ".join(dict.fromkeys(reasons)))

    def admit(self, op: Operator, only: str | None = None) -> Operator | None:
        """The op if it passes the check. Otherwise nothing, and a warning."""
        if (verdict := self.check(op, only)).supported:
            return op
        warnings.warn(f"no kernel library runs {op}. {verdict.reason}".strip(), stacklevel=2)
        return None


def _formats_refused(op: Operator) -> str | None:
    source, result = op.inputs[0].format.primary, op.outputs[0].format.primary
    if source in _PLAIN_PARTNERS.get(result, ()) or result in _PLAIN_PARTNERS.get(source, ()):
        return None
    return f"TransData does not convert from {source.name} to {result.name}."


def _trans_data_refused(op: Operator) -> str | None:
    dtype = op.inputs[0].dtype
    if dtype.dtype is None or dtype.dtype.bytes > _WIDEST_ON_AI_CORE:
        return f"TransData does not take {dtype.name} on an AI Core."
    return _formats_refused(op)


def _cast_refused(op: Operator) -> str | None:
    source, result = op.inputs[0], op.outputs[0]
    if source.dtype.dtype is None or result.dtype.dtype is None:
        return f"Cast does not convert from {source.dtype.name} to {result.dtype.name}."
    if source.format.primary in BLOCKED and source.format.c0 and source.dtype.dtype.bytes != result.dtype.dtype.bytes:
        return "Cast op not support current c0 format."
    return None


ENGINE = Engine(
    (
        Library("AI Core", {"TransData": _trans_data_refused, "Cast": _cast_refused}),
        Library("AI CPU", {"TransData": _formats_refused}),
    )
)
