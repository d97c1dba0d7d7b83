"""Traces one of Dynamo's graphs with AOTAutograd, or takes an earlier process's trace from the cache.

AOTAutograd's own cache is in Inductor's folder, is off under freezing, and knows a custom op only by its name.
"""

from __future__ import annotations

import copy
import io
import logging
import operator
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import innermost_fn
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd import runtime_wrappers as wrappers
from torch._functorch.aot_autograd import prepare_aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from ..errors import TileweldError, genuine, suppress
from ..frontends.torch import corrected_kernels, decompositions
from ..frontends.torch.sizes import SYMBOLIC
from ..store.cache import Cache
from ..system.digests import digest
from ..system.entries import Damaged, discard
from .torch_arguments import shared_storages
from .torch_calls import Boxed
from .torch_graphs import AtenGraph, pickled
from .torch_keys import Uncacheable, trace_key

_MOST_TRACES = 16  # of one graph, with different guards
_NOT_SPARSE = torch.strided, torch.jagged
_FILE = "trace"
_log = logging.getLogger("tileweld")

Forward = Callable[[AtenGraph, Any, bool], Boxed]  # takes AOTAutograd's metadata, and whether there is no backward
Backward = Callable[[AtenGraph], Boxed]


@dataclass
class _Trace:
    """What is kept. A trace that asked Dynamo to start again has only the floats that it wanted to be constants."""

    graphs: list[bytes] = field(default_factory=list)  # the forward one, and any backward one
    metadata: Any = None
    detached: list[int] = field(default_factory=list)  # the arguments that get no gradient
    constant_floats: list[str] = field(default_factory=list)


def traced(module: GraphModule, examples: Sequence[Any], forward: Forward, backward: Backward) -> Callable[..., Any]:
    """A function with the graph's arguments and results."""
    try:
        slot = _Slot(module, examples)
    except Uncacheable as reason:
        _log.debug("a graph of torch.compile is traced in every process, since %s", reason)
        return _trace(module, examples, forward, backward, None)
    if (trace := slot.find()) is None:
        return _trace(module, examples, forward, backward, slot)
    if trace.constant_floats:
        for name in trace.constant_floats:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis
    compiled = _wrapped(trace, slot, forward, backward)
    _take_sparse_gradients(trace.metadata)
    return lambda *arguments: compiled(list(arguments))


def _trace(
    module: GraphModule, examples: Sequence[Any], forward: Forward, backward: Backward, slot: _Slot | None
) -> Callable[..., Any]:
    graphs: list[AtenGraph] = []
    metadata = None

    def partition(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
        _save_draws(joint)
        halves = min_cut_rematerialization_partition(joint, *arguments, **keywords)
        graphs[:] = [AtenGraph(halves[1])]
        return halves

    def compile_forward(is_inference: bool, graph: GraphModule, _: Any) -> Boxed:
        nonlocal metadata
        metadata = torch._guards.TracingContext.get().fw_metadata
        graphs.insert(0, AtenGraph(graph))
        return forward(graphs[0], metadata, is_inference)

    floats = set(TensorifyState.force_specializations)
    try:
        with corrected_kernels():
            compiled = aot_autograd(
                inference_compiler=partial(compile_forward, True),
                fw_compiler=partial(compile_forward, False),
                bw_compiler=lambda graph, _: backward(graphs[-1] if slot else AtenGraph(graph)),
                partition_fn=partition,
                decompositions=decompositions(),
                keep_inference_input_mutations=True,
            )(module, examples)
    except TensorifyScalarRestartAnalysis:
        if slot and (added := TensorifyState.force_specializations - floats):
            slot.keep(_Trace(constant_floats=sorted(added)), None)
        raise
    _take_sparse_gradients(metadata)
    if slot:
        try:
            slot.keep_graphs(graphs, metadata)
        except Uncacheable as reason:
            _log.debug("a graph of torch.compile is traced in every process, since %s", reason)
    # Dynamo disables itself around a backend's function, and doing so twice is slow.
    return cast(Callable[..., Any], innermost_fn(compiled))


def _save_draws(joint: GraphModule) -> None:
    """A checkpoint would draw again from a saved state of PyTorch's generator, which kernels do not draw from."""
    for node in joint.graph.nodes:
        maker = node.args[0] if node.target is operator.getitem else node
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in getattr(maker.target, "tags", ()):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _take_sparse_gradients(metadata: Any) -> None:
    """AOTAutograd's function restrides each gradient before our checks see it, and raises for one with no strides."""

    def dense(x: Any) -> Any:
        if type(x) is list:  # they may come boxed, to be freed early
            x[:] = map(dense, x)
        return x.to_dense() if isinstance(x, torch.Tensor) and x.layout not in _NOT_SPARSE else x

    function: Any
    for function in torch.autograd.Function.__subclasses__():
        if vars(function).get("metadata", False) is metadata:
            function.backward = partial(lambda inner, ctx, *given: inner(ctx, *map(dense, given)), function.backward)


def _wrapped(trace: _Trace, slot: _Slot, forward: Forward, backward: Backward) -> Any:
    """Puts AOTAutograd's handling of writes, views and gradients around the graphs, as a hit in its own cache does."""
    first, *others = (AtenGraph(pickled=data, shape_env=slot.sizes) for data in trace.graphs)
    metadata, autocasts = trace.metadata, torch._C._is_any_autocast_enabled()
    compiled = forward(first, metadata, not others)
    if not others:
        wrapper = wrappers.RuntimeWrapper(indices_of_inps_to_detach=[], trace_joint=False, disable_amp=autocasts)
        return wrapper.post_compile(compiled, slot.config, runtime_metadata=metadata)
    metadata.bw_donated_idxs = []  # no build overwrites a saved tensor, so a graph may be retained
    return wrappers.AOTDispatchAutograd.post_compile(
        wrappers.AOTDispatchAutogradCompileSpec(
            compiled_fw_func=compiled,
            compiled_bw_func=torch._dynamo.disable(backward(others[0])),  # it may run where Dynamo is watching
            maybe_subclass_meta=None,
            num_symints_saved_for_bw=metadata.num_symints_saved_for_bw,
            backward_state_indices=[],
            disable_amp=autocasts,
            indices_of_inps_to_detach=trace.detached,
            lazy_backward_info=wrappers.CachedAutogradLazyBackwardCompileInfo(lambda: copy.deepcopy(others[0].module)),
            bw_compiler=None,
            aot_config=slot.config,
            fw_metadata=metadata,
            try_save_cache_entry=None,
        )
    )


class _PlainPickler(pickle.Pickler):
    def persistent_id(self, x: Any) -> None:
        if isinstance(x, (torch.Tensor, *SYMBOLIC)):
            raise Uncacheable(f"its metadata holds a {type(x).__name__}, which means nothing to another process")


class _Slot:
    """The place of one graph's traces in the cache. Each holds for the sizes that pass its guards."""

    def __init__(self, module: GraphModule, examples: Sequence[Any]) -> None:
        if not all(isinstance(x, torch.Tensor | torch.SymInt) for x in examples):
            raise Uncacheable("an argument is no plain tensor or size")
        if torch.__version__ < "2.13" or any(isinstance(x, torch.Tensor) and x.is_cuda for x in examples):
            raise Uncacheable("only traces on the CPU are kept, from PyTorch 2.13 on")
        prepared = prepare_aot_module_simplified(module, examples, None, None, True, False, flatten=False)
        self.fakes, self.config, self.sizes = prepared[4], prepared[6], prepared[8]
        self.key = trace_key(module, examples, self.fakes, self.config.static_input_indices)
        self.shared = {number for group in shared_storages(self.fakes) for number, _ in group}
        self.numbers = [x for x in self.fakes if isinstance(x, torch.SymInt)]
        self.symbols = {x.node.expr for x in self.numbers}
        self.guard_count, self.unguarded = len(self.sizes.guards), self._unguarded()
        self.cache, self.vacant = Cache(), ""

    def _unguarded(self) -> Any:
        """What tracing may learn of sizes, and no guard would bring back."""
        return set(self.sizes.var_to_range), self.sizes.num_deferred_runtime_asserts

    def find(self) -> _Trace | None:
        """Gives Dynamo the guards of the trace that it finds."""
        holds = self.sizes.evaluate_guards_expression
        for key in (digest(self.key, str(number)) for number in range(_MOST_TRACES)):
            if (entry := self.cache.find("note", key)) is None:
                self.vacant = key
                break
            if not entry.facts or holds(entry.facts, [x.node.hint for x in self.numbers]):
                try:
                    trace: _Trace = pickle.loads(entry.read(_FILE))
                except Damaged:
                    discard(entry.folder)
                    self.vacant = key
                    break
                if not entry.facts or holds(entry.facts, self.numbers):
                    return trace
        return None

    def keep_graphs(self, graphs: Sequence[AtenGraph], metadata: Any) -> None:
        written = {number for number, x in enumerate(metadata.input_info) if x.mutates_data or x.mutates_metadata}
        if len(metadata.input_info) != len(self.fakes) or written & self.shared:
            raise Uncacheable("it writes to an argument that shares its storage")
        if metadata.tokens or metadata.is_rng_op_functionalized or metadata.num_graphsafe_rng_states:
            raise Uncacheable("it has effects")
        added = self.sizes.guards[self.guard_count :]
        if self._unguarded() != self.unguarded or any(x.expr.free_symbols - self.symbols for x in added):
            raise Uncacheable("its trace depends on a number that is no size of an argument")
        guards = self.sizes.produce_guards_expression(self.numbers, guards=added) if self.numbers else None
        trace = _Trace([pickled(graph.module, f"{self.key} {guards}") for graph in graphs], metadata)
        if graphs[1:]:
            trace.detached = graph_compile._compute_indices_of_inps_to_detach(
                graphs[1].module, None, metadata, metadata
            )
        self.keep(trace, guards)
        for graph, data in zip(graphs, trace.graphs, strict=True):
            graph.pickled = data

    def keep(self, trace: _Trace, guards: str | None) -> None:
        try:
            _PlainPickler(data := io.BytesIO()).dump(trace)
        except genuine(pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise Uncacheable(f"its metadata has no pickle: {error}") from error
        if self.vacant:
            with suppress(TileweldError), self.cache.scratch() as folder:  # a full cache goes without
                (folder / _FILE).write_bytes(data.getvalue())
                self.cache.publish(folder, "note", self.vacant, facts=guards)
