"""Runs a model on the kind of executable that a tool can look into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from ..dispatch import Dispatcher
from ..errors import UnsupportedError
from ..targets.cpu.runtime.build import Build

if TYPE_CHECKING:
    from ..targets.ascend.simulator.host import Run, Simulator


def run_natively(model: Dispatcher, feeds: object) -> tuple[list[Any], Build]:
    if model.backend.is_simulated:
        raise UnsupportedError(
            f"a model for {model.backend.name} runs on a simulator, whose times mean nothing; `explain` has cycles"
        )
    return cast("tuple[list[Any], Build]", model.run_with(feeds))


def simulated(model: Dispatcher, feeds: object) -> tuple[Run, Simulator]:
    return cast("tuple[Run, Simulator]", model.run_with(feeds, lambda build, arrays: build.simulate(arrays)))
