"""`simulate`, which runs a model for a chip and reports its cycles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from numpy.typing import ArrayLike

from ..errors import TileweldError
from ..model import Model, dispatcher_of
from ..targets.ascend.backend import AscendBackend
from ..targets.ascend.simulator.host import Simulator
from ..targets.ascend.simulator.report import Report


def simulate(model: Model, feeds: Mapping[str, ArrayLike]) -> Report:
    """Runs a model that was compiled for a chip, as `model.run` does, and reports its cycles beside its outputs.

    Raises:
        SimulationError: The device code broke a rule of the chip.
        TileweldError: Something is wrong with the feeds.
    """
    if not isinstance(model, Model) or not isinstance(dispatcher_of(model).backend, AscendBackend):
        raise TileweldError("simulate takes a model for a chip, as from compile(source, target='Ascend910B1')")
    return cast(Report, dispatcher_of(model).run_with(feeds, Simulator.simulate)[0].report)
