"""Huawei's Ascend NPUs: chips, tensor formats, the simulator's reports, and AscIR with the `pyautofuse` API.

Nothing here has run on an Ascend device.
"""

from ..frontends.ascir.shape_info import ShapeInfo
from ..targets.ascend.chips import CHIPS, Chip
from ..targets.ascend.formats.numbers import Format
from ..targets.ascend.formats.transdata import storage_shape, transdata
from ..targets.ascend.simulator.refusals import SimulationError
from ..targets.ascend.simulator.report import Report
from . import ascir, ascir_api, dtypes, ops
from .autofuser import Autofuser, AutofuserOptions, CodeGen, FusedScheduledResult, Schedule, include_dirs
from .graphs import FusedGraph, HintComputeGraph, HintGraph
from .platform import set_platform
from .simulation import simulate
from .sizes import Axis, SizeExpr
from .utils import deserialize, duration_record, report_durations, serialize

__all__ = [
    "CHIPS",
    "Autofuser",
    "AutofuserOptions",
    "Axis",
    "Chip",
    "CodeGen",
    "Format",
    "FusedGraph",
    "FusedScheduledResult",
    "HintComputeGraph",
    "HintGraph",
    "Report",
    "Schedule",
    "ShapeInfo",
    "SimulationError",
    "SizeExpr",
    "ascir",
    "ascir_api",
    "deserialize",
    "dtypes",
    "duration_record",
    "include_dirs",
    "ops",
    "report_durations",
    "serialize",
    "set_platform",
    "simulate",
    "storage_shape",
    "transdata",
]
