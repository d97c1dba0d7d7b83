"""Chooses the instruction sets that a .twm file gets code for, and the build of one that suits this CPU."""

from __future__ import annotations

import os
import platform
import weakref
from collections.abc import Iterator, Mapping, Sequence

from ....errors import TileweldError, genuine
from ....ir.program import Deferral
from ....ir.recipes import Unusable
from ....options import Options
from ....system.entries import Stored
from ....system.machine import Machine
from ...backend import Platform, SharedWeights
from ..isa import AMX, ISAS, Isa, at_precision, choose, lacking, named
from . import build, shim
from .build import Build


def obstacle(needs: Platform) -> str | None:
    """Why this machine cannot run a build."""
    if needs.architecture != platform.machine():
        return f"its {needs.isa} code is for {needs.architecture}, and this CPU is {platform.machine()}"
    if needs.isa not in ISAS:
        return f"its {needs.isa} code is for an instruction set that this tileweld does not know"
    if missing := lacking(needs.features):
        return f"its {needs.isa} code needs {', '.join(missing)}, which this CPU lacks"
    return None


def load_best(
    held: Mapping[Platform, Stored], options: Options, machine: Machine, shared: SharedWeights
) -> Build | Deferral | str:
    """Unless the user named an instruction set, any that runs will do."""
    name = options.isa or os.environ.get("TILEWELD_ISA")
    if not (wanted := [needs for needs in held if not name or needs.isa == name]):
        return f"it has code for {', '.join(dict.fromkeys(needs.isa for needs in held))}, and not for {name}"
    obstacles = {needs.isa: obstacle(needs) for needs in reversed(wanted)}  # each one's plainest build has the say
    if suited := [needs for needs in wanted if not obstacle(needs)]:
        best = min(suited, key=_rank)
        files, isa = held[best], at_precision(ISAS[best.isa], options.precision, best.features)
        try:
            loaded = build.load(files, shim.load(files), isa, machine, cached=True, shared=shared)
        except genuine(shim.Unloadable, OSError) as error:
            obstacles[best.isa] = f"its {best.isa} code does not load here ({error.__cause__ or error})"
        except Unusable as error:
            obstacles[best.isa] = f"the weights of its {best.isa} code cannot be made here ({error})"
        else:
            weakref.finalize(loaded, lambda: files).atexit = False  # `Build.library` is a path only while they live
            return loaded
    return "; ".join(filter(None, obstacles.values()))


def _rank(needs: Platform) -> tuple[int, int, int]:
    """The widest vectors, then the most features that pay here, and then no others."""
    paying = set(at_precision(ISAS[needs.isa], "exact").extras).intersection(needs.features)
    return list(ISAS).index(needs.isa), -len(paying), len(needs.features)


def isas_to_save(asked: object, options: Options, held: Sequence[Platform]) -> list[str]:
    if asked is None:
        usual = [name for name, isa in ISAS.items() if isa.architecture == platform.machine()]
        asked = [needs.isa for needs in held]
        if all(obstacle(needs) or options.isa not in (None, needs.isa) for needs in held):  # none of them serves here
            asked += [*usual, choose(options.isa).name]
    names = [asked] if isinstance(asked, str) else asked
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise TileweldError(f"isa must be a name or a list of names, such as ['avx2', 'avx512'], not {asked!r}")
    return [named(name, options.precision).name for name in dict.fromkeys(names)]


def richer_isas(isa: Isa, gains: Sequence[str]) -> Iterator[Isa]:
    """With one more of those features each time, since a CPU that has a later one has the earlier ones too."""
    counts = (count for count, last in enumerate(gains, 1) if last not in AMX[:-1])
    return (at_precision(isa, isa.precision, gains[:count]) for count in counts)
