"""`torch.compile(module, backend="tileweld")`. PyTorch finds `backend` through an entry point."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

from ..errors import TileweldError, UnsupportedError
from ..frontends.torch import Refusals
from ..frontends.torch.importer import name_of
from ..options import Options
from ..system.collector import collecting_seldom
from .torch_arguments import NeedsEager, readable, shared_storages
from .torch_calls import Boxed, checked_call, native_call
from .torch_graphs import AtenGraph
from .torch_traces import traced

_KEYWORDS = ("target", "strict", "precision", "fuse", "isa")
_MOST_FROZEN_SETS = 8  # of parameters for one graph, each with its packed weights


def backend(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """`options` may have `freeze`, and `target`, `strict`, `precision`, `fuse` and `isa` as for `tileweld.compile`.

    A `mode` chooses among Inductor's ways of tuning, and has no effect here.
    """
    given = dict(options or {})
    freeze = given.pop("freeze", None)
    if unknown := given.keys() - set(_KEYWORDS):
        raise TileweldError(f"tileweld has no option {min(unknown)!r}; its options are freeze, {', '.join(_KEYWORDS)}")
    values = (*examples, *(node.meta.get("example_value") for node in module.graph.nodes))
    gpus = {str(x.device) for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.is_cuda}
    settings = Options.checked(**{"target": min(gpus, default="cpu")} | given)
    if not str(settings.target).startswith("cuda") and (gpus or settings.target != "cpu"):
        raise TileweldError(f"the target {settings.target!r} cannot run this graph's tensors; leave the option out")
    if freeze is None:
        from torch._inductor import config

        freeze = config.freezing and not torch.is_grad_enabled()

    merged = None

    def forward(graph: AtenGraph, metadata: Any, is_inference: bool) -> Boxed:
        nonlocal merged
        first = len(metadata.tokens)
        written = {number for number, info in enumerate(metadata.input_info, first) if info.mutates_data}
        if written and not graph.pickled:  # a cached trace has no subclasses, which are unpacked into several arguments
            count = len(graph.module.graph.find_nodes(op="placeholder"))
            written = written if first + len(metadata.input_info) == count else set(range(count))
        if written and len(metadata.input_info) != len(examples):
            # PyTorch has merged arguments that overlap, and fixed their places in the graph with no guard.
            merged = shared_storages(examples)
        # Dynamo calls an optimiser's gradients static too, so a graph that writes to its arguments is never frozen.
        frozen = metadata.static_input_indices if freeze and is_inference and not written else ()
        return _built_when_called(partial(_build, graph, settings, written, False), sorted(frozen))

    with collecting_seldom():
        compiled = traced(module, examples, forward, lambda x: _built_when_called(partial(_build_inner, x, settings)))

    def run(*arguments: Any) -> Any:
        try:
            if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
                raise NeedsEager("an argument has a tangent for forward-mode differentiation")
            if merged and shared_storages(arguments) != merged:
                raise NeedsEager("its arguments do not overlap as they did when it was traced")
            return compiled(*arguments)
        except NeedsEager as error:
            reason = str(error)
        return _eagerly(module, arguments, reason)

    return run


def _has_tangent(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None


def _eagerly(module: GraphModule, arguments: Sequence[Any], reason: str) -> Any:
    results = module.forward(*arguments)
    warnings.warn(f"tileweld runs a call of a graph in eager PyTorch, since {reason}", stacklevel=2)
    return results


def _built_when_called(build: Callable[[Mapping[int, torch.Tensor]], Boxed], frozen: Sequence[int] = ()) -> Boxed:
    """The first call has the parameters to freeze, and Dynamo would wrap any exception that is raised before it."""
    # By the addresses of the frozen tensors, since modules of one class may share a graph. They are kept alive.
    builds: dict[tuple[int, ...], tuple[Boxed, object]] = {}
    only: Boxed | None = None  # where nothing is frozen

    def call(arguments: list[Any]) -> Any:
        return (only or find(arguments))(arguments)

    def find(arguments: list[Any]) -> Boxed:
        nonlocal only
        key = tuple([arguments[number].data_ptr() for number in frozen])
        if (found := builds.get(key)) is None:
            kept = {number: arguments[number].detach() for number in frozen}
            for stale in list(builds)[: 1 - _MOST_FROZEN_SETS]:
                del builds[stale]
            found = builds[key] = build({number: readable(x) for number, x in kept.items()}), kept
        only = None if frozen else found[0]
        return found[0]

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _build_inner(graph: AtenGraph, options: Options, frozen: Mapping[int, torch.Tensor]) -> Boxed:
    """A backward graph, or a part of a graph. Neither has a graph of Dynamo's to run in its place."""
    compiled = _build(graph, options, (), True, frozen)

    def call(arguments: list[Any]) -> Any:
        try:
            return compiled(arguments)
        except NeedsEager as error:
            reason = str(error)
        results = _eagerly(graph.module, arguments, reason)
        return results if isinstance(results, Sequence) else [results]

    return call


def _build(
    graph: AtenGraph, options: Options, written: Collection[int], converts: bool, frozen: Mapping[int, torch.Tensor]
) -> Boxed:
    """`written` are the arguments that are written to besides those that the graph itself writes to."""
    try:
        with collecting_seldom():
            return native_call(*graph.imported(frozen), options, written, converts)
    except Refusals as refusals:
        reasons, signature = refusals.reasons, refusals.signature
    if options.strict:
        raise UnsupportedError(" ".join(filter(None, reasons.values())))
    names = sorted({name_of(node.target) for node, reason in reasons.items() if reason})
    warnings.warn(
        f"tileweld runs {', '.join(names)} in eager PyTorch; options={{'strict': True}} says why", stacklevel=2
    )
    return checked_call(
        _in_parts(graph.module, reasons, options).forward, signature, written, converts, options.target == "cpu"
    )


def _in_parts(module: GraphModule, refused: Collection[torch.fx.Node], options: Options) -> GraphModule:
    """Runs of nodes between the refused ones are compiled. Writes stay eager, as a part's arguments may overlap."""
    parts: dict[torch.fx.Node, int] = {}
    part = 0  # an odd one is eager
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target is operator.getitem:
            parts[node] = parts[node.args[0]]
        else:
            eager = node in refused or name_of(node.target) == "copy_"
            parts[node] = part = part + (node.op == "call_function" and part % 2 != eager)
    split = split_module(module, module, parts.__getitem__, keep_original_order=True)
    for name, child in list(split.named_children()):
        if isinstance(child, GraphModule) and name.startswith("submod_") and int(name.rpartition("_")[2]) % 2 == 0:
            single = not isinstance(child.graph.output_node().args[0], Sequence)
            child.forward = _unboxed(_build_inner(AtenGraph(child), options, {}), single)
    return split


def _unboxed(call: Boxed, single: bool) -> Callable[..., Any]:
    return lambda *arguments: call(list(arguments))[0] if single else call(list(arguments))
