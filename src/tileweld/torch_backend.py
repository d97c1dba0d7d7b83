"""`torch.compile(module, backend="tileweld")`. PyTorch finds `backend` through an entry point."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.fx.passes.split_module import split_module

from .errors import TileweldError, UnsupportedError
from .frontends.torch import Refusals, decompositions, to_graph
from .frontends.torch.importer import name_of
from .runtime.options import Options
from .torch_calls import Boxed, native_call

_KEYWORDS = ("strict", "precision", "fuse", "isa")
_MOST_FROZEN_SETS = 8  # of parameters for one graph, each with its packed weights


def backend(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """`options` may have `freeze`, and `strict`, `precision`, `fuse` and `isa` as for `tileweld.compile`.

    A `mode` chooses among Inductor's ways of tuning, and has no effect here.
    """
    given = dict(options or {})
    freeze = given.pop("freeze", None)
    if unknown := given.keys() - set(_KEYWORDS):
        raise TileweldError(f"tileweld has no option {min(unknown)!r}; its options are freeze, {', '.join(_KEYWORDS)}")
    settings = Options.checked(**given)
    if freeze is None:
        from torch._inductor import config

        freeze = config.freezing and not torch.is_grad_enabled()

    def inference(graph: GraphModule, _: Any) -> _Compiled:
        # Dynamo calls an optimiser's gradients static too, so a graph that writes to its arguments is never frozen.
        reads_only = all(name_of(node.target) != "copy_" for node in graph.graph.nodes)
        fixed = torch._guards.TracingContext.get().fw_metadata.static_input_indices if freeze and reads_only else ()
        return _Compiled(graph, settings, frozen=fixed)

    return aot_autograd(
        inference_compiler=inference,
        fw_compiler=lambda graph, _: _Compiled(graph, settings),
        bw_compiler=lambda graph, _: _Compiled(graph, settings, guarded=False),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)


class _Compiled:
    """One ATen graph. It is built at its first call, which has the parameters to freeze."""

    def __init__(
        self, module: GraphModule, options: Options, frozen: Collection[int] = (), guarded: bool = True
    ) -> None:
        self._boxed_call = True  # on the instance, for PyTorch's wrappers to copy
        self._build = partial(_build, module, options, guarded)
        self._frozen = sorted(frozen)
        # By the addresses of the frozen tensors, since modules of one class may share a graph. They are kept alive.
        self._builds: dict[tuple[int, ...], tuple[Boxed, object]] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        key = tuple([arguments[number].data_ptr() for number in self._frozen])
        if (found := self._builds.get(key)) is None:
            frozen = {number: arguments[number].detach() for number in self._frozen}
            for stale in list(self._builds)[: 1 - _MOST_FROZEN_SETS]:
                del self._builds[stale]
            found = self._builds[key] = self._build(frozen), frozen
        return found[0](arguments)


def _build(module: GraphModule, options: Options, guarded: bool, frozen: Mapping[int, torch.Tensor]) -> Boxed:
    """Unless Dynamo has `guarded` the strides of the arguments, each call checks them."""
    try:
        return native_call(to_graph(module, frozen), len(module.graph.find_nodes(op="placeholder")), options, guarded)
    except Refusals as refusals:
        reasons = refusals.reasons
    if options.strict:
        raise UnsupportedError(" ".join(filter(None, reasons.values())))
    names = sorted({name_of(node.target) for node, reason in reasons.items() if reason})
    warnings.warn(
        f"tileweld runs {', '.join(names)} in eager PyTorch; options={{'strict': True}} says why", stacklevel=2
    )
    mixed = _in_parts(module, reasons, options)
    return lambda arguments: mixed(*arguments)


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
            child.forward = _unboxed(_build(child, options, False, {}), single)
    return split


def _unboxed(call: Boxed, single: bool) -> Callable[..., Any]:
    return lambda *arguments: call(list(arguments))[0] if single else call(list(arguments))
