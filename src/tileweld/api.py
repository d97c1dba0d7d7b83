"""`compile` and `load`, the public entry points."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .dispatch import Dispatcher
from .model import Model
from .options import CPU, EXACT, Options, Shapes
from .store.saved import SavedSource, source_of

if TYPE_CHECKING:
    import onnx

    from .ir.target import Target
    from .targets.ascend.chips import Chip


def compile(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    target: str | Chip | Target = CPU,
    threads: int | None = None,
    precision: str = EXACT,
    strict: bool = False,
    shapes: Shapes | None = None,
    fuse: bool = True,
    isa: str | None = None,
    tiling_algorithm: str | None = None,
    state: Mapping[str, str] | None = None,
) -> Model:
    """Compiles an ONNX model for every size of its inputs, or finds it in the cache.

    Args:
        source: The path of an ONNX file, its bytes, or a `ModelProto`. A path that ends in .twm is loaded, and keeps
            the keywords that it was saved with, except those that are given.
        target: "cpu"; "cuda" for the GPU at hand, or one by name, such as "cuda:sm_90"; or an Ascend chip: a name
            such as "Ascend910B1", a `tileweld.ascend.Chip`, or a chip's `target`. A chip is simulated.
        threads: The most that a run may use. By default, the cores that this process is allowed.
        precision: "exact" keeps every type as the model has it. "bf16" rounds the constant weights of matmuls and
            convolutions to bfloat16, and their other operand too where the CPU has bf16 dot instructions. "int8"
            quantises both operands of those products, wherever that is faster. "int4" keeps their weights in blocks
            of 4 bits, for decoders.
        strict: Refuse a model that has any op without a generated kernel.
        shapes: Fixes or bounds symbolic sizes: `{"batch": 1, "seq": (1, 512)}`, or `{"image": (1, 3, 224, 224)}`.
        fuse: False turns fusion off, for comparing and debugging.
        isa: "avx512", "avx2", "neon-dot", "neon" or "portable". By default $TILEWELD_ISA, or else this CPU's best.
        tiling_algorithm: A chip's solver. "HighPerf", the default, searches by cost; "AxesReorder" follows rules.
        state: For `Model.stream`, the output that replaces each of these inputs: `{"h_in": "h_out"}`.

    Raises:
        UnsupportedError: The model is valid, but tileweld cannot compile it yet.
        TileweldError: Something is wrong with the file, the model or a keyword.
    """
    options = Options.checked(
        target=target,
        threads=threads,
        precision=precision,
        strict=strict,
        shapes=shapes,
        fuse=fuse,
        isa=isa,
        tiling_algorithm=tiling_algorithm,
        state=state,
    )
    return Model(Dispatcher(source_of(source), options))


def load(
    source: str | os.PathLike[str] | bytes | memoryview,
    *,
    threads: int | None = None,
    isa: str | None = None,
    **keywords: Any,
) -> Model:
    """Opens a model that `Model.save` or `tileweld compile` wrote. That runs its code, so load only what you trust.

    It needs no compiler if the file has code that suits this CPU and this release. Otherwise the model is rebuilt.

    Args:
        source: The path of a .twm file, or its bytes.
        threads: The most that a run may use. By default, the cores that this process is allowed.
        isa: The instruction set to use. By default $TILEWELD_ISA, or else the file's best that this CPU runs.
        keywords: Any others of `compile`. They replace the file's, and the model is then rebuilt.

    Raises:
        TileweldError: The file is damaged or from a newer format, or it has to be rebuilt and there is no compiler.
    """
    return Model(Dispatcher(SavedSource(source), Options.checked(threads=threads, isa=isa, **keywords)))


# Pickles name these, and so hold no internal path.
compile.__module__ = load.__module__ = "tileweld"
