"""Translates an ATen graph, and notes how a call's arguments become the graph's inputs, and its outputs the results.

A tensor is passed as its address, and read through the strides that PyTorch traced. Only tensors that own their memory
are computed; a result that is a view is made in Python, so that it shares memory as PyTorch expects.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._functorch._aot_autograd.descriptors import BackwardTokenAOTInput, ForwardTokenAOTInput
from torch.fx import GraphModule
from torch.fx import Node as FxNode

from ...errors import CompilerBug, TileweldError, UnsupportedError, genuine
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Graph, Origin
from ...ir.sizes import Size, is_measured, maximum, minimum, product, total
from ..compose.tensor import Tensor
from . import cuda_attention, movement, pointwise, reductions, special, windows
from .checks import CONVERTS_NUMBERS, overflows, wholly_computed
from .context import DTYPES, TRANSLATORS, Context, name_of
from .sizes import SYMBOLIC, Sizes

__all__ = ["TRANSLATORS", "Imported", "Refusals", "Signature", "name_of", "to_graph"]
_FAMILIES = cuda_attention, movement, pointwise, reductions, special, windows  # importing them fills the table
_CHECKS = ("_assert_tensor_metadata",)  # Dynamo's guards have made them
_WRITE = "copy_"


@dataclass
class Signature:
    """The arguments that a graph was traced with. The texts are Python, in which a call's are a0, a1 and so on."""

    count: int
    assignments: list[str]  # of the variables for their symbolic numbers, which the other texts use
    tensors: dict[int, str]  # by position, the name in `torch` of the dtype of each that a kernel could read
    layouts: dict[int, list[str]]  # the sizes and then the strides of each
    has_other_tensors: bool
    written: list[int]  # the positions of those that it writes to


class Refusals(Exception):
    """The nodes that have to run in eager PyTorch, each with the reason."""

    def __init__(self, reasons: Mapping[FxNode, str], signature: Signature) -> None:
        self.reasons, self.signature = reasons, signature


@dataclass
class Imported:
    """In its texts, the addresses of the arguments are p0, p1 and so on, and the graph's outputs o0, o1."""

    signature: Signature
    assignments: list[str] = field(default_factory=list)  # of further variables that the other texts use
    addresses: list[str] = field(default_factory=list)  # of the graph's inputs
    tensors: list[str] = field(default_factory=list)  # that have those addresses, but for the last, which is empty
    sizes: list[str] = field(default_factory=list)
    keys: int = 0  # how many random keys it needs, in the variable `keys`
    outputs: list[str] = field(default_factory=list)  # each makes a tensor of an output
    placed: list[str] = field(default_factory=list)  # the same, for outputs that are tensors on a device already
    results: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)  # the messages of the faults that eager PyTorch has to judge


def to_graph(module: GraphModule, frozen: Mapping[int, torch.Tensor]) -> tuple[Graph, Imported]:
    """The arguments in `frozen` become constants. Raises `Refusals`."""
    return _Importer(module, frozen).run()


def is_plain(example: Any) -> bool:
    if not isinstance(example, torch.Tensor):
        return example is None or isinstance(example, (*SYMBOLIC, int, float))
    native = example.device.type in ("cpu", "cuda") and example.layout is torch.strided and example.dtype in DTYPES
    return native and not (example.is_nested or example.is_neg() or example.is_conj())


def _is_token(node: FxNode) -> bool:
    """It only orders ops that have effects. It is traced as a tensor, and passed as None."""
    is_used = any(name_of(user.target) == "with_effects" and user.args[0] is node for user in node.users)
    return is_used or isinstance(node.meta.get("desc"), ForwardTokenAOTInput | BackwardTokenAOTInput)


def _base(node: FxNode) -> FxNode:
    """The tensor whose memory this one shows."""
    while True:
        maker = node.args[0] if node.target is operator.getitem else node
        assert isinstance(maker, FxNode)
        if not (getattr(maker.target, "is_view", False) or name_of(maker.target) == _WRITE):
            return node
        assert isinstance(maker.args[0], FxNode)
        node = maker.args[0]


class _Importer:
    def __init__(self, module: GraphModule, frozen: Mapping[int, torch.Tensor]) -> None:
        self.module, self.frozen, self.builder = module, frozen, Builder()
        self.sizes = Sizes(self.builder)
        self.arguments = {node: number for number, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        self.values: dict[FxNode, Any] = {}
        self.stored: dict[FxNode, Tensor] = {}  # the memory of the arguments
        self.refused: dict[FxNode, str] = {}
        self.outputs: dict[FxNode, Tensor] = {}
        self.written = {node.args[0] for node in module.graph.nodes if name_of(node.target) == _WRITE}
        self.whole = wholly_computed(module.graph)
        self.learn_sizes()
        self.made = Imported(self.signature())

    def run(self) -> tuple[Graph, Imported]:
        b, made = self.builder, self.made
        for position, node in enumerate(self.module.graph.nodes):
            b.origin = Origin(position, name_of(node.target), node.name)
            if node.op == "call_function":
                self.call(node)
        if self.refused:
            raise Refusals(self.refused, made.signature)
        (results,) = self.module.graph.output_node().args
        made.results = [self.result(x) for x in (results if isinstance(results, Sequence) else [results])]
        b.input("sizes", DType.BOOL, list(self.sizes.passed))
        made.addresses.append("0")
        made.sizes = list(self.sizes.passed.values())
        graph = b.finish([(f"o{number}", x.node) for number, x in enumerate(self.outputs.values())])
        # Only eager PyTorch can say whether sizes that fail a guard are the caller's mistake or our limit. A guard on
        # sizes that depend on data may come after a write, which must not be made twice.
        made.doubtful = [x.message for x in graph.guards if not (graph.updated and is_measured(x.left, x.right))]
        return graph, made

    def learn_sizes(self) -> None:
        for whole in False, True:
            for node, number in self.arguments.items():
                if isinstance(example := node.meta.get("val"), SYMBOLIC):
                    self.sizes.learn(example, f"a{number}", whole)
            for node, number in self.arguments.items():
                if isinstance(example := node.meta.get("val"), torch.Tensor) and is_plain(example):
                    for kind, numbers in ("size", example.shape), ("stride", example.stride()):
                        for axis, size in enumerate(numbers):
                            self.sizes.learn(size, f"a{number}.{kind}({axis})", whole)

    def signature(self) -> Signature:
        examples = {
            number: x
            for node, number in self.arguments.items()
            if isinstance(x := node.meta.get("val"), torch.Tensor) and not _is_token(node)
        }
        plain = {number: x for number, x in examples.items() if is_plain(x)}
        layouts = {number: [*map(self.sizes.code, (*x.shape, *x.stride()))] for number, x in plain.items()}
        dtypes = {number: DTYPES[x.dtype].numpy.name for number, x in plain.items()}
        written = [number for node, number in self.arguments.items() if node in self.written]
        has_others = len(plain) < len(examples)
        return Signature(len(self.arguments), [*self.sizes.assignments], dtypes, layouts, has_others, written)

    # Values

    def value(self, node: FxNode) -> Any:
        if node not in self.values:
            example = node.meta.get("val")
            if node.op == "get_attr":
                self.values[node] = self.constant(operator.attrgetter(str(node.target))(self.module))
            elif isinstance(example, torch.Tensor):
                self.values[node] = self.argument(node, example)
            elif isinstance(example, torch.SymFloat | torch.SymBool):
                self.values[node] = self.number(example)
            else:
                self.values[node] = self.sizes.of(example) if isinstance(example, torch.SymInt) else example
        return self.values[node]

    def constant(self, tensor: torch.Tensor) -> Tensor:
        plain = tensor.detach().cpu()
        # `numpy()` would forbid resizing its storage from then on.
        array = np.from_dlpack(plain.view(torch.uint16) if plain.dtype is torch.bfloat16 else plain)
        return Tensor(self.builder, self.builder.constant(array.view(DTYPES[plain.dtype].numpy)))

    def number(self, example: Any) -> Tensor:
        name = f"n{len(self.made.addresses)}"
        self.made.assignments.append(f"{name} = torch.tensor(float({self.sizes.code(example)}), dtype=torch.float64)")
        return self.passed(name, f"{name}.data_ptr()", DType.F64, ())

    def random_key(self) -> Tensor:
        self.made.keys += 1
        self.made.addresses.append(f"keys.data_ptr() + {8 * (self.made.keys - 1)}")
        self.made.tensors.append(f"keys[{self.made.keys - 1}]")
        return Tensor(self.builder, self.builder.unchecked_input(f"key{self.made.keys}", DType.U32, (2,)))

    def passed(self, name: str, address: str, dtype: DType, shape: Sequence[Size]) -> Tensor:
        self.made.addresses.append(address)
        self.made.tensors.append(name)
        return Tensor(self.builder, self.builder.unchecked_input(name, dtype, shape))

    def argument(self, node: FxNode, example: torch.Tensor) -> Tensor:
        """After a refusal the graph is of no use, and the results of refused nodes only need to be something."""
        number = self.arguments.get(node, -1)
        if number in self.frozen and node not in self.written:
            return self.constant(self.frozen[number])
        shape, strides = (tuple(map(self.sizes.of, sizes)) for sizes in (example.shape, example.stride()))
        passed = partial(self.passed, f"a{number}", f"p{number}", DTYPES[example.dtype])
        if (order := self.storage_order(example)) is not None:
            self.stored[node] = passed([shape[axis] for axis in order])
            return self.stored[node].transpose(np.argsort(order).tolist())
        span = maximum(1 + total((size - 1) * step for size, step in zip(shape, strides, strict=True)), 0)
        memory = self.stored[node] = passed([span])
        return memory.view(shape, lambda *i: [total(j * step for j, step in zip(i, strides, strict=True))])

    def storage_order(self, example: torch.Tensor) -> list[int] | None:
        """Its axes from the slowest to the fastest, unless it has gaps or overlaps."""
        shape, strides = (list(map(self.sizes.of, sizes)) for sizes in (example.shape, example.stride()))
        long = [axis for axis, size in enumerate(shape) if size != 1]
        found: list[int] = []
        while len(found) < len(long) and 0 not in shape:
            steps = product(shape[axis] for axis in found), product(maximum(shape[axis], 1) for axis in found)
            if (axis := next((a for a in long if a not in found and strides[a] in steps), None)) is None:
                return None
            found.append(axis)
        return [found.pop() if found and axis in long else axis for axis in range(len(shape))]

    def restrided(self, source: FxNode, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
        """`as_strided`, whose offset counts from the start of the memory."""
        base, b = _base(source), self.builder
        value, example = self.value(base), base.meta["val"]
        if (memory := self.stored.get(base)) is None:
            if (order := self.storage_order(example)) is None:
                raise UnsupportedError(f"{b.origin}: it would read the gaps of a tensor.")
            memory = value.transpose(order)
        if offset is None:
            start = self.sizes.of(source.meta["val"].storage_offset() - example.storage_offset())
        elif base in self.arguments:
            if self.sizes.code(example.storage_offset()) != "0":
                raise UnsupportedError(f"{b.origin}: it may read what lies around an argument that is a view.")
            start = offset - self.sizes.from_code(f"a{self.arguments[base]}.storage_offset()", 0)
        else:
            start = offset - self.sizes.of(example.storage_offset())
        flat, some = memory.reshape([product(memory.shape)]), minimum(product(shape), 1)
        end = start + 1 + total((size - 1) * step for size, step in zip(shape, strides, strict=True))
        for small, large in (0, start), (end, flat.shape[0]):
            b.require_at_most(small * some, large * some, "it reads outside its tensor. Pass the whole base.")
        return flat.view(shape, lambda *i: [start + total(j * step for j, step in zip(i, strides, strict=True))])

    # Nodes

    def call(self, node: FxNode) -> None:
        example, name = node.meta.get("val"), name_of(node.target)
        examples = list(example) if isinstance(example, tuple | list) else [example]
        if name in _CHECKS or (isinstance(example, (*SYMBOLIC, int, float)) and self.sizes.knows(example)):
            return
        if node.target is operator.getitem and node.args[0] in self.refused:
            self.refused[node] = ""
            return
        try:
            operands = [] if node.target is operator.getitem else [x.meta.get("val") for x in node.all_input_nodes]
            if not all(map(is_plain, examples + operands)):
                raise UnsupportedError(
                    f"{self.builder.origin}: tileweld takes only real, dense tensors on the CPU or a GPU."
                )
            self.values[node] = self.translate(node, name, examples)
        except genuine(TileweldError) as error:  # if it is no limit of ours, eager PyTorch will raise its own
            self.refused[node] = str(error)
            for each in (x for x in examples if isinstance(x, torch.Tensor) and is_plain(x)):
                for size in (*each.shape, *each.stride()):
                    self.sizes.learn(size, "0", whole=True)
            if isinstance(example, SYMBOLIC):
                self.sizes.learn(example, "0", whole=True)
        except genuine(AssertionError, LookupError, TypeError, ValueError) as error:
            # PyTorch has found the graph valid, and these are what it raises for the caller's mistakes.
            raise CompilerBug(f"translating {self.builder.origin} raised {error!r}") from error

    def translate(self, node: FxNode, name: str, examples: Sequence[Any]) -> Any:
        b = self.builder
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        if name not in TRANSLATORS and name != _WRITE:
            raise UnsupportedError(f"{b.origin}: tileweld has no kernel for it.")
        schema = node.target._schema.arguments
        arguments = [*node.args, *(node.kwargs.get(a.name, a.default_value) for a in schema[len(node.args) :])]
        values = torch.fx.node.map_arg(arguments, self.value)
        if name == _WRITE:
            return self.write(node.args[0], values[0], values[1])
        context = Context(b, self.sizes, node, arguments, self)
        if name in CONVERTS_NUMBERS and context.shape and any(overflows(x, examples[0].dtype) for x in values):
            context.unsupported(f"a number that overflows {context.dtype}")
        made = TRANSLATORS[name](context, *values)
        results = [
            None if example is None or x is None else x.cast(DTYPES[example.dtype]).broadcast(context.shape_of(example))
            for x, example in zip([made] if isinstance(made, Tensor) else made, examples, strict=True)
        ]
        return results[0] if isinstance(made, Tensor) else results

    def write(self, target: FxNode, old: Tensor, new: Tensor) -> Tensor:
        if target not in self.stored or (order := self.storage_order(target.meta["val"])) is None:
            raise UnsupportedError(f"{self.builder.origin}: it writes to a tensor that has gaps, or is no argument.")
        new = new.cast(old.dtype).broadcast(old.shape)
        self.builder.update(self.stored[target].node, new.transpose(order).node)
        return new

    # Results

    def listed(self, numbers: Sequence[Any]) -> str:
        return f"({''.join(f'{self.sizes.code(number)}, ' for number in numbers)})"

    def result(self, node: Any) -> str:
        if not isinstance(node, FxNode):
            return repr(node) if not isinstance(node, float) else f"float({str(node)!r})"
        if node in self.arguments:
            return f"a{self.arguments[node]}"
        if not isinstance(example := node.meta.get("val"), torch.Tensor):
            return "None" if example is None else self.sizes.code(example)
        if (base := _base(node)) is not node:
            whole = self.result(base)
            moved = self.sizes.code(example.storage_offset() - base.meta["val"].storage_offset())
            offset = f"{whole}.storage_offset() + ({moved})" if base in self.arguments else moved
            return f"{whole}.as_strided({self.listed(example.shape)}, {self.listed(example.stride())}, {offset})"
        if node not in self.outputs:
            order, name = self.storage_order(example), f"o{len(self.outputs)}"
            self.outputs[node] = self.value(node).transpose(order or range(example.dim()))
            is_bfloat16 = example.dtype is torch.bfloat16
            text = f"{name}.view('u2')" if is_bfloat16 else name
            text += f".transpose({np.argsort(order).tolist()})" if order and order != sorted(order) else ""
            text = f"from_numpy({text})" + ".view(torch.bfloat16)" * is_bfloat16
            placed = f"{name}.permute({np.argsort(order or range(example.dim())).tolist()}).to('{example.device}').data"
            for texts, made in (self.made.outputs, text), (self.made.placed, placed):
                texts.append(made if order is not None else f"with_strides({made}, {self.listed(example.stride())})")
        return f"o{list(self.outputs).index(node)}"
