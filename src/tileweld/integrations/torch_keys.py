"""The key under which the trace of one of Dynamo's graphs is cached.

It admits only what it knows to be fully described by a name or a value. PyTorch's version stands for PyTorch's code, so
a graph that may run anyone else's (a custom op, a subclass, a mode, a patched function) has no key.
"""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch._dynamo.trace_rules import torch_non_c_binding_in_graph_functions
from torch._inductor import config as inductor_config
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config as symbolic_config

from ..frontends.torch.sizes import SYMBOLIC
from ..system.digests import digest, sources_digest
from .torch_arguments import shared_storages

_TORCH = os.path.dirname(torch.__file__) + os.sep
_NAMESPACES = torch, torch.nn.functional, torch.Tensor  # through which PyTorch's Python calls its own functions
_LITERALS = (bool, int, str, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format)
_KERNELS = ("CPU", "Autograd", "AutogradCPU", "AutocastCPU", "CompositeImplicitAutograd")


class Uncacheable(Exception):
    """The message says what the cache cannot describe."""


def trace_key(module: GraphModule, examples: Sequence[Any], fakes: Sequence[Any], static: Sequence[int]) -> str:
    """`fakes` are the examples as AOTAutograd sees them. The values of symbolic sizes are left to guards."""
    if any(type(x) not in (torch.Tensor, torch.nn.Parameter, FakeTensor, *SYMBOLIC) for x in examples):
        raise Uncacheable("an argument is no plain tensor or size")
    if any(True for _ in module.children()):
        raise Uncacheable("it has subgraphs")
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}

    def plain(x: Any) -> Any:
        if isinstance(x, Node):
            return "node", numbers[x]
        if type(x) in _LITERALS:
            return repr(x)
        if type(x) is float:
            return x.hex(), math.copysign(1, x)
        if isinstance(x, tuple | list):
            return type(x).__name__, *map(plain, x)
        if isinstance(x, dict):
            return "dict", *map(plain, x.items())
        if isinstance(x, slice):
            return "slice", plain(x.start), plain(x.stop), plain(x.step)
        if isinstance(x, SYMBOLIC):
            return type(x).__name__, str(x.node.expr)
        raise Uncacheable(f"it holds a {type(x).__name__}")

    def argument(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return plain(x)
        if x.layout is not torch.strided or x.is_nested or x.is_quantized or x.constant is not None:
            raise Uncacheable("an argument is no plain tensor or size")
        flags = x.requires_grad, x.is_leaf, x.is_inference(), x.is_conj(), x.is_neg(), x._is_zerotensor()
        base = None if x._base is None else (argument(x._base), str(torch._C._autograd._get_creation_meta(x)))
        return plain((x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), flags, x.item_memo)), base

    nodes = [(x.op, _target(x), plain(x.args), plain(x.kwargs), plain(x.meta.get("custom"))) for x in numbers]
    arguments = [*map(argument, fakes)], plain(shared_storages(fakes)), list(static)
    versions = sys.version, torch.__version__, torch.version.git_version, sources_digest()
    return digest(ascii((versions, _settings(), _known_of_sizes(), arguments, nodes)))


def _target(node: Node) -> str:
    target: Any = node.target
    if node.op in ("placeholder", "output"):
        return ""
    if node.op == "call_method" and _is_torchs(getattr(torch.Tensor, target, None)):
        return str(target)
    if node.op == "call_function":
        if isinstance(target, OpOverload | OpOverloadPacket):
            if str(target).startswith(("aten.", "prims.")):
                return str(target)
        elif isinstance(target, BuiltinFunctionType):
            if target.__module__ in ("torch", "builtins", math.__name__, operator.add.__module__) or str(
                target.__module__
            ).startswith("torch._C"):
                return f"{target.__module__}.{target.__qualname__}"
        elif isinstance(target, FunctionType) and _is_torchs(target):
            name = f"{target.__module__}.{target.__name__}"
            # PyTorch vouches that these read no state of their own.
            is_listed = name in torch_non_c_binding_in_graph_functions or name.startswith("torch.sym_")
            if is_listed or target.__module__ in ("torch.functional", "torch.nn.functional"):
                return name
        elif target is torch.Size:
            return "torch.Size"
    raise Uncacheable(f"it uses {target}")


def _is_torchs(function: Any) -> bool:
    """By where its code is, since a wrapper takes the name and the module of what it wraps."""
    if isinstance(function, FunctionType):
        return function.__code__.co_filename.startswith(_TORCH)
    return getattr(function, "__objclass__", None) is torch._C.TensorBase


def _settings() -> Any:
    """The state of the process that tracing reads."""
    if (
        torch.compiler.config.force_disable_caches
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._functorch.peek_interpreter_stack() is not None
        or torch.autograd.forward_ad._current_level >= 0
        or torch._dynamo.compiled_autograd.in_compiled_autograd_region
        or torch._guards.TracingContext.get().fakify_first_call
    ):
        raise Uncacheable("a mode or a transform is active, or PyTorch's caches are off")
    for space in _NAMESPACES:
        for name, x in vars(space).items():
            is_theirs = isinstance(x, FunctionType) and not _is_torchs(x)
            is_public = not name.startswith("_") or name.endswith("__")
            if is_theirs and is_public and x.__globals__.get("__name__") not in sys.stdlib_module_names:
                raise Uncacheable(f"{space.__name__}.{name} is patched")
    for kernel in torch.library._impls:
        if kernel.startswith("aten/") and kernel.rpartition("/")[2] in _KERNELS:
            raise Uncacheable(f"the kernel {kernel} is replaced")
    backends = torch.backends
    configs = torch._functorch.config, torch._dynamo.config, symbolic_config, inductor_config
    return (
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), torch.is_autocast_cache_enabled()),
        (torch.get_default_dtype(), torch._C._is_fwd_grad_enabled(), torch._C._is_view_replay_enabled()),
        (torch.are_deterministic_algorithms_enabled(), torch._C._get_deterministic_fill_uninitialized_memory()),
        (backends.cuda.flash_sdp_enabled(), backends.cuda.math_sdp_enabled(), torch._C._get_sdp_priority_order()),
        (backends.cuda.fp16_bf16_reduction_math_sdp_allowed(), backends.mkldnn.enabled, torch._C._get_nnpack_enabled()),
        (backends.opt_einsum.enabled, backends.opt_einsum.strategy, backends.cpu.get_cpu_capability()),
        (torch.get_num_threads() > 1, os.environ.get("TENSORIFY_PYTHON_SCALARS"), torch.compiler.config.cache_key_tag),
        [[(name, _ordered(x)) for name, x in sorted(config.save_config_portable().items())] for config in configs],
    )


def _ordered(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value


def _known_of_sizes() -> Any:
    """A trace adds no guard for what follows from these."""
    sizes = torch._guards.TracingContext.get().fake_mode.shape_env
    if any(symbol not in sizes.backed_var_to_val for symbol in sizes.var_to_range):
        raise Uncacheable("a size depends on data")
    facts = (
        [guard.expr for guard in sizes.guards],
        [(symbol, symbol.is_positive, bounds) for symbol, bounds in sizes.var_to_range.items()],
        [check.expr for checks in sizes.deferred_runtime_asserts.values() for check in checks],
        *(sizes.replacements.items(), sizes.divisible, sizes.size_like),
    )
    return [sorted(map(str, each)) for each in facts]
