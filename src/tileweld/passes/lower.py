"""Turns the graph into nests. Views and pointwise ops are inlined, unless that would repeat real work."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ..ir import ops, values
from ..ir.blockwise import Blockwise
from ..ir.build.folding import Folder, compact
from ..ir.build.quantised import BYTES
from ..ir.conversions import TransData
from ..ir.dtypes import HALVES, DType
from ..ir.graph import (
    Call,
    Concat,
    Constant,
    Copy,
    Gather,
    Graph,
    Input,
    Iota,
    MatMul,
    Node,
    Origin,
    Pointwise,
    Reduce,
    Result,
    Routine,
    Shape,
    Update,
    View,
    WindowedMatMul,
    axes_of,
    flat_index,
)
from ..ir.matrix import MatrixOp
from ..ir.nests import Invocation, Lowered, Nest, typical, volume
from ..ir.sizes import LONGEST_INDEX, Axis, Expr, Named, Size, axis, index_length, product, proves, stride
from ..ir.target import Target
from ..ir.values import Buffer, Literal, Load, Map, Role, Value
from . import recompute
from .constants import Constants, Matrices
from .patterns import in_indices
from .sharing import Sharing, shared_nodes

_MOST_VALUES = 96  # in one nest; keeps compile time linear on long chains
_MOST_INLINED_PARTS = 4  # of a concat; each reader evaluates them all, unless its loop can be split
_MOST_NESTED_PARTS = 12  # the same, with those of the concats that are inlined in its parts
_SLIGHT_GROWTH = 1.5  # a view up to this much larger than its source, as a padded one is, repeats nothing
_MOST_REPEATS = 1 << 16  # elements of a broadcast constant that is written out for an invocation


@dataclass(frozen=True)
class _Term:
    """A node's element as a value in the node's own axes."""

    value: Value
    origins: frozenset[Origin] = frozenset()
    size: int = 1  # at least the number of values under it
    parts: int = 1  # of the concats that are inlined in it


def lower(graph: Graph, target: Target, fuse: bool = True, bundled: Collection[Node] = ()) -> Lowered:
    """Without `fuse`, whatever one source op computes for another is stored, unless it is `bundled`."""
    crossing = {x for node in graph.nodes for x in node.inputs if not fuse and x.origin != node.origin}
    stored = {x for x in crossing if not isinstance(x, View | Constant | Input | Call) and x not in bundled}
    return _Lowering(graph, target).run(stored)


def _loops(shape: Shape) -> tuple[Axis, ...]:
    return tuple(i for i in axes_of(shape) if isinstance(i, Axis))


def _at(value: Value, shape: Shape, index: Shape) -> Value:
    return values.reindex(value, {a: i for a, i in zip(axes_of(shape), index, strict=True) if isinstance(a, Axis)})


def _computed(dtype: DType) -> DType:
    return DType.F32 if dtype in HALVES else dtype


def _plain_load(value: Value) -> Load | None:
    return value if isinstance(value, Load) and not value.where and not value.via else None


def _stored_load(value: Value) -> Load | None:
    """The load, if the value is no more than a load, perhaps of a half type."""
    widened = isinstance(value, Map) and value.op is ops.CAST and value.dtype is DType.F32
    return _plain_load(value.inputs[0] if widened and value.inputs[0].dtype in HALVES else value)


def _storage_order(value: Value, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """The order of the value's largest source, so that a transposed operand is not moved just to be stored."""
    for load in values.loads(value):
        steps = {a: step for a in axes if (step := stride(load.offset, a))}
        if len(steps) == len(axes):
            return tuple(sorted(axes, key=lambda a: -abs(typical(steps[a]))))
    return axes


class _Lowering:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.terms: dict[Node, _Term] = {}
        self.nests: list[Nest] = []
        self.inputs: dict[Buffer, int] = {}
        self.constants = Constants(target.matrix_ops)
        self.products: set[Buffer] = set()  # the results of matrix ops
        self.kept: set[Buffer] = set()  # those that several nests read
        self.faults: list[str] = []
        self.count = 0
        self.arithmetic = {node.origin for node in graph.nodes if isinstance(node, Pointwise)}
        self.outputs: dict[Node, list[Buffer]] = {}
        self.nodes: dict[Buffer, Node] = {}
        self.orders: dict[Buffer, tuple[Axis, ...]] = {}
        self.results = [self.output(node) for _, node in graph.results]
        self.updates = {self.output(x.inputs[0]): x.position for _, x in graph.outputs if isinstance(x, Update)}
        self.invoked = {node for node in graph.nodes if isinstance(node, Call)}
        self.dense: dict[Node, Buffer] = {}  # row-major and in the node's own type, as invocations take and give them
        self.invocations: dict[Node, Invocation] = {}
        self.taken = {(node.inputs[0], node.position): node for node in graph.nodes if isinstance(node, Result)}
        self.folder = Folder()
        self.narrow: set[Node] = set()  # the operands that matrix ops read in a half type, and what they are views of
        for node in reversed(graph.nodes):
            if (isinstance(node, MatMul) and node.row) or (node in self.narrow and isinstance(node, View | Copy)):
                self.narrow.update(x for x in node.inputs if x.dtype in HALVES)

    def output(self, node: Node) -> Buffer:
        buffer = self.buffer(node, node.dtype, product(node.shape), Role.OUTPUT)
        self.outputs.setdefault(node, []).append(buffer)
        return buffer

    def run(self, stored: set[Node]) -> Lowered:
        operands = {x for node in self.invoked for x in node.inputs}
        shared = shared_nodes(self.graph, {*self.outputs, *operands})
        for node in (node for node in self.graph.nodes if not isinstance(node, Update)):
            self.terms[node] = term = self.translate(node)
            for buffer in self.outputs.get(node, ()):
                self.write_output(node, buffer)
            if node in operands:
                self.make_dense(node)
            elif node not in self.outputs:
                if term.size > _MOST_VALUES:
                    self.terms[node] = term = replace(term, size=len(values.walk([term.value])))
                if (
                    node in stored
                    or self.is_narrower_than_its_product(node)
                    or term.size > _MOST_VALUES
                    or (node in shared and (node in self.narrow or not self.may_recompute(term.value, shared[node])))
                ):
                    self.store(node, self.rounded_type(term.value))
            if node in shared and not shared[node].in_one_nest and (load := _plain_load(self.terms[node].value)):
                self.kept.add(load.buffer)
        nests, results, faults = tuple(self.live_nests()), tuple(self.results), tuple(self.faults)
        makers, packed = self.constants.makers, self.constants.sources
        return Lowered(nests, self.inputs, results, makers, faults, self.updates, self.nodes, self.orders, packed)

    def is_narrower_than_its_product(self, node: Node) -> bool:
        """Inlined in a later nest, an epilogue that makes bytes would leave its wide sums to go through memory."""
        narrows = isinstance(node, Pointwise) and node.op is ops.CAST and node.dtype in BYTES
        return narrows and any(load.buffer in self.products for load in values.loads(self.terms[node].value))

    def may_recompute(self, value: Value, sharing: Sharing) -> bool:
        if any(load.buffer in self.products for load in values.loads(value)):
            return False  # an epilogue is stored in place of its product, for nothing
        return recompute.in_each_nest(value) or (
            sharing.in_one_nest and recompute.at_each_shift(value, sharing.places, self.kept)
        )

    def live_nests(self) -> list[Nest]:
        needed, live = {*self.results, *self.updates}, []
        binders = {self.invocations[node] for _, node in self.graph.outputs if isinstance(node, Call)}
        for nest in reversed(self.nests):
            if nest.invocation in binders or (needed.intersection(nest.writes) and volume(nest.axes) != 0):
                needed.update(nest.reads)
                live.append(nest)
        return live[::-1]

    def buffer(self, node: Node, dtype: DType, size: Size, role: Role = Role.TEMPORARY) -> Buffer:
        self.count += 1
        buffer = Buffer(f"{role.value[0]}{self.count}", dtype, size, role)
        self.nodes[buffer] = node
        return buffer

    def whole(self, buffer: Buffer, shape: Shape) -> Value:
        return values.widened(values.load(buffer, flat_index(axes_of(shape), shape)))

    def write_output(self, node: Node, buffer: Buffer) -> None:
        term, offset = self.terms[node], flat_index(axes_of(node.shape), node.shape)
        if self.dense.get(node) is buffer or (self.nests and self.nests[-1].buffer is buffer):
            return
        self.nests.append(Nest(buffer, offset, term.value, _loops(node.shape), origins=term.origins))
        if not isinstance(term.value, Load | Literal):
            self.terms[node] = _Term(self.whole(buffer, node.shape))

    def destination(self, node: Node) -> Buffer:
        """For a node that is always stored. Half types keep their float32 results until an output needs them."""
        if node in self.outputs and node.dtype not in HALVES:
            return self.outputs[node][0]
        return self.buffer(node, _computed(node.dtype), product(node.shape))

    def stored_type(self, node: Node) -> DType:
        return node.dtype if node in self.narrow else _computed(node.dtype)

    def load_of(self, node: Node) -> Load | None:
        """If it is in memory already, in the type that it would be stored in."""
        load = _stored_load(self.terms[node].value)
        return load if load and load.dtype is self.stored_type(node) else None

    def rounded_type(self, value: Value) -> DType | None:
        """The half type that holds the value exactly, where converting it is free beside the traffic that it saves."""
        is_cast = self.target.register_elements and isinstance(value, Map) and value.op is ops.CAST
        return value.inputs[0].dtype if is_cast and value is values.widened(value.inputs[0]) else None

    def store(self, node: Node, dtype: DType | None = None) -> Value:
        """From here on the node is read from memory. Axes that it merely repeats along take none."""
        return self.terms[node].value if self.load_of(node) else self.copy(node, dtype)

    def copy(self, node: Node, dtype: DType | None = None) -> Value:
        """As `store`, even if it is a load already."""
        term = self.terms[node]
        axes = tuple(a for a in _loops(node.shape) if a in term.value.axes)
        load = self.nest(node, term, _storage_order(term.value, axes), dtype)
        self.terms[node] = _Term(load)
        return load

    def read(self, source: Node, index: Shape, where: Shape = ()) -> Value:
        """Its element at the index. It is stored first if inlining it is what would make an index too long."""
        value = _at(self.terms[source].value, source.shape, index)
        length, added = values.longest_index(value), sum(map(index_length, where))
        if length + added > LONGEST_INDEX and length > 2 * index_length(flat_index(index, source.shape)) + added:
            return _at(self.copy(source), source.shape, index)
        return value

    def make_dense(self, node: Node) -> None:
        if node in self.dense:
            return
        term, size, offset = self.terms[node], product(node.shape), flat_index(axes_of(node.shape), node.shape)
        load = _stored_load(term.value)
        if (array := self.folder.value(node)) is not None and array.size <= max(compact(array).size, _MOST_REPEATS):
            buffer = self.constants.exact(array, node.dtype)
            self.nodes[buffer] = node
        elif load and (load.buffer.dtype, load.buffer.size, load.offset) == (node.dtype, size, offset):
            buffer = load.buffer
        else:
            buffer = self.buffer(node, node.dtype, size)
            self.nests.append(Nest(buffer, offset, term.value, _loops(node.shape), origins=term.origins))
            if not load and not isinstance(term.value, Literal):
                self.terms[node] = _Term(self.whole(buffer, node.shape))
        self.dense[node] = buffer

    def result(self, call: Call, position: int) -> Buffer:
        """Where a call puts one result: a routine writes an output directly."""
        dtype, shape = call.results[position]
        if (node := self.taken.get((call, position))) in self.outputs and isinstance(call, Routine):
            return self.outputs[node][0]
        return self.buffer(node or call, dtype, product(node.shape if node else shape))

    def invoke(self, node: Call) -> _Term:
        results = tuple(self.result(node, position) for position in range(len(node.results)))
        self.invocations[node] = invocation = Invocation(node, tuple(self.dense[x] for x in node.inputs), results)
        nothing, nowhere = values.literal(DType.BOOL, False), self.buffer(node, DType.BOOL, 0)
        self.nests.append(Nest(nowhere, 0, nothing, (), origins=frozenset(invocation.origins), invocation=invocation))
        return _Term(nothing)

    def nest(self, node: Node, term: _Term, axes: tuple[Axis, ...], dtype: DType | None = None) -> Value:
        buffer = self.buffer(node, dtype or self.stored_type(node), volume(axes))
        offset = flat_index(axes, [a.extent for a in axes])
        self.nests.append(Nest(buffer, offset, term.value, axes, origins=term.origins))
        self.orders[buffer] = axes
        return values.widened(values.load(buffer, offset))

    def translate(self, node: Node) -> _Term:
        dtype = _computed(node.dtype)
        if 0 in node.shape:
            return _Term(values.literal(dtype, 0))
        if isinstance(node, Call):
            return self.invoke(node)
        match node:
            case Result():
                buffer = self.dense[node] = self.invocations[node.inputs[0]].results[node.position]
                return _Term(self.whole(buffer, node.shape))
            case Input():
                buffer = self.buffer(node, node.dtype, product(node.shape), Role.INPUT)
                self.inputs[buffer] = node.position
                return _Term(self.whole(buffer, node.shape))
            case Constant() if node.value.size == 1:
                return _Term(values.widened(values.literal(node.dtype, node.value.item())))
            case Constant() if pattern := in_indices(node):
                return _Term(pattern)
            case Constant():
                self.nodes[buffer := self.constants.plain(node)] = node
                return _Term(self.whole(buffer, node.shape))
            case Blockwise():
                return _Term(self.whole(self.constants.blockwise(node.weights), node.shape))
            case TransData():
                return _Term(self.nest(node, self.view(node.as_view()), _loops(node.shape)))
            case Copy():
                term = self.inlined(node, self.terms[node.inputs[0]].value)
                return _Term(self.nest(node, term, _loops(node.shape)))
            case Iota():
                return self.inlined(node, values.index(dtype, node.value))
            case Pointwise():
                inputs = [self.terms[x].value for x in node.inputs]
                if node.op is ops.CAST:
                    return self.inlined(node, values.widened(values.cast(inputs[0], node.dtype)))
                return self.inlined(node, values.compute(node.op, *inputs))
            case View():
                return self.view(node)
            case Gather():
                return self.gather(node)
            case Concat():
                return self.concat(node)
            case Reduce():
                source = node.inputs[0]
                reduced = tuple(a for a in _loops(source.shape) if a not in axes_of(node.shape))
                return self.reduce(node, node.reduction, self.inlined(node, self.terms[source].value), reduced)
            case MatMul():
                return self.matmul(node)
        raise AssertionError(node)

    def inlined(self, node: Node, value: Value) -> _Term:
        parts = [self.terms[x] for x in node.inputs]
        origins = frozenset([node.origin] if node.origin else []).union(*(part.origins for part in parts))
        return _Term(value, origins, 1 + sum(part.size for part in parts), max((x.parts for x in parts), default=1))

    def view(self, node: View) -> _Term:
        source = node.inputs[0]
        value = self.read(source, node.index, node.where)
        original = self.terms[source].value
        times = typical(product(node.shape)) / max(typical(product(source.shape)), 1)
        if times > _SLIGHT_GROWTH and not _stored_load(original):
            overlaps = value.axes >= set(_loops(node.shape))
            if not (
                recompute.at_each_shift(original, times, self.kept) if overlaps else recompute.under_broadcast(value)
            ):
                value = _at(self.store(source), source.shape, node.index)
        if node.where:
            inside, fill = values.guarded(value, node.where), values.literal(value.dtype, node.fill)
            implied = isinstance(inside, Load) and fill is values.literal(value.dtype, 0)
            value = inside if implied else values.compute(ops.SELECT, values.holds(node.where), inside, fill)
        elif isinstance(source, Constant) or (node.origin in self.arithmetic and times > 1):
            # Equal constants and equal broadcasts of operands are merged, so its origin may be an op far away.
            return replace(self.inlined(node, value), origins=self.terms[source].origins)
        return self.inlined(node, value)

    def gather(self, node: Gather) -> _Term:
        """Moves the lookup into the source's loads, so that only the chosen elements are computed."""
        source, *selectors = node.inputs
        index: list[Size] = []
        via: dict[Axis, Value] = {}
        for entry, extent in zip(node.index, source.shape, strict=True):
            if entry is None:
                entry = Axis(f"g{len(via)}", extent)
                self.faults.append(
                    f"{node.origin}: the index {{left}} is out of range for an axis of size {{right}}. "
                    "Check the input that the indices come from."
                )
                via[entry] = values.checked(self.terms[selectors[len(via)]].value, extent, (), len(self.faults) - 1)
            index.append(entry)
        value = self.terms[source].value
        parts = values.walk([value])
        grows = typical(product(node.shape)) > typical(product(source.shape)) and not _stored_load(value)
        if grows or not all(isinstance(part, Map | Literal) or _plain_load(part) for part in parts) or not value.axes:
            self.store(source)

        def look_up(part: Value) -> Value:
            if not isinstance(part, Load):
                return part
            # The first load checks every index, whether or not it needs it.
            return values.load(
                part.buffer, part.offset, (), [(a, x) for a, x in via.items() if a in part.axes or part is first]
            )

        moved = self.read(source, tuple(index))
        first = max(values.loads(moved), key=lambda load: len(load.axes))
        return self.inlined(node, values.rewrite([moved], look_up)[0])

    def concat(self, node: Concat) -> _Term:
        parts = [part for part in node.inputs if part.shape[node.axis] != 0]
        length = node.shape[node.axis]
        starts: list[Size] = [0]
        for part in parts[:-1]:
            start = starts[-1] + part.shape[node.axis]
            # Under names, the starts of many parts stay short, and the parts can share their code.
            many = isinstance(length, Named) and len(parts) > _MOST_INLINED_PARTS
            starts.append(Named(start) if many and isinstance(start, Expr) else start)
        bounds = list(zip(parts, starts, [*starts[1:], length], strict=True))

        def shifted(shape: Shape, by: Size) -> Shape:
            return tuple(i + by if position == node.axis else i for position, i in enumerate(axes_of(shape)))

        nested = sum(self.terms[part].parts for part in parts)
        if len(parts) > _MOST_INLINED_PARTS or nested > _MOST_NESTED_PARTS or node in self.outputs:
            buffer = self.destination(node)
            for part, start, _ in bounds:
                term, offset = self.terms[part], flat_index(shifted(part.shape, start), node.shape)
                origins = term.origins | {node.origin} if node.origin else term.origins
                self.nests.append(Nest(buffer, offset, term.value, _loops(part.shape), origins=origins))
            return _Term(self.whole(buffer, node.shape))
        position, result = axes_of(node.shape)[node.axis], None
        for part, start, stop in reversed(bounds):
            inside = position - start, stop - 1 - position
            value = values.guarded(self.read(part, shifted(node.shape, -start), inside), inside)
            before = values.holds([stop - 1 - position])
            result = value if result is None else values.compute(ops.SELECT, before, value, result)
        assert result is not None
        return replace(self.inlined(node, result), parts=nested)

    def reduce(
        self,
        node: Node,
        reduction: ops.Reduction,
        term: _Term,
        reduced: tuple[Axis, ...],
        columns: tuple[Axis, ...] = (),
        row: MatrixOp | None = None,
    ) -> _Term:
        if not reduced:
            return term
        if volume(reduced) == 0:
            return _Term(values.literal(term.value.dtype, reduction.identity(term.value.dtype)), term.origins)
        buffer, offset = self.destination(node), flat_index(axes_of(node.shape), node.shape)
        axes = _loops(node.shape)
        self.nests.append(Nest(buffer, offset, term.value, axes, reduced, reduction, columns, row, term.origins))
        return _Term(self.whole(buffer, node.shape))

    def matmul(self, node: MatMul) -> _Term:
        left, right = node.inputs
        *batch, row, column = axes_of(node.shape)
        k = axis("k", left.shape[-1])

        def operands() -> tuple[Value, Value]:
            a, b = self.terms[left].value, self.terms[right].value
            return _at(a, left.shape, (*batch, row, k)), _at(b, right.shape, (*batch, k, column))

        def product_of(a: Value, b: Value, fusible: bool = False) -> Value:
            return values.compute(ops.FUSIBLE_MUL if fusible else ops.MUL, values.cast(a, dtype), values.cast(b, dtype))

        dtype, op = _computed(node.dtype), node.row
        if not (op and isinstance(k, Axis) and isinstance(column, Axis)):
            for operand, readers in (left, column), (right, row):
                if readers != 0 and recompute.cost(self.terms[operand].value) > recompute.THROUGH_SCRATCH:
                    self.store(operand)
            # At a depth of 1 it has no sum of its own, and a reader's must not take the product unrounded.
            fusible = self.target.fuses_products and dtype.is_float and isinstance(k, Axis)
            term = self.inlined(node, product_of(*operands(), fusible))
            return self.reduce(node, ops.SUM, term, (k,) if isinstance(k, Axis) else ())
        matrices = Matrices.of(right)
        if not (
            panels := matrices and _at(self.constants.panels(matrices, op.panels), right.shape, (*batch, k, column))
        ):
            self.prepare(right, lambda load: self.is_even(load, right))
        if isinstance(node, WindowedMatMul) and isinstance(left, View):
            self.make_dense(image := left.inputs[0])
            self.terms[image] = _Term(self.whole(self.dense[image], image.shape))
            self.terms[left] = self.view(left)
        else:
            may_transpose = self.target.matrix_cores and left.dtype.is_float
            last = _loops(left.shape)[-1]
            self.prepare(left, lambda x: stride(x.offset, last) == 1 or (may_transpose and self.is_even(x, left)))
        for operand in () if panels or self.target.matrix_cores else (left, right):
            self.compact(operand)
        a, b = operands()
        result = self.reduce(node, ops.SUM, self.inlined(node, product_of(a, panels or b)), (k,), (column,), op)
        self.products.add(self.nests[-1].buffer)
        return result

    def is_even(self, load: Load, operand: Node) -> bool:
        """Whether it takes even steps along both axes of the operand's matrices. Copies need whole rows too."""
        steps = [stride(load.offset, a) for a in axes_of(operand.shape)[-2:] if isinstance(a, Axis)]
        if None in steps or not self.target.matrix_cores:
            return None not in steps
        return 1 in steps and all(step is not None and proves(step) for step in steps)

    def prepare(self, operand: Node, suits: Callable[[Load], bool]) -> None:
        """Makes an operand of a matrix op a load that it can read, in the operand's own type."""
        load = self.load_of(operand)
        if load is None and isinstance(operand, View) and not operand.where and not isinstance(operand.inputs[0], View):
            self.store(operand.inputs[0])  # in its own shape, where it can fuse with what produces it
            self.terms[operand] = self.view(operand)
            load = self.load_of(operand)
        if load is None or not suits(load):
            term, loops = self.terms[operand], _loops(operand.shape)
            axes = tuple(a for a in loops if a in {*term.value.axes, loops[-1]})
            self.terms[operand] = _Term(self.nest(operand, term, axes))

    def compact(self, operand: Node) -> None:
        """Gives each matrix of a batch its own stretch of memory, where an epilogue can write it so for nothing.

        Attention's heads are interleaved, and short rows far apart are what prefetchers miss.
        """
        load, loops = self.load_of(operand), _loops(operand.shape)
        writer = next((nest for nest in reversed(self.nests) if load and nest.buffer == load.buffer), None)
        if not load or not writer or len(loops) < 3 or load.buffer.role is not Role.TEMPORARY:
            return
        slow, fast = sorted(loops[-2:], key=lambda loop: stride(load.offset, loop) == 1)
        whole_vectors = isinstance(fast.extent, int) and fast.extent % self.target.lanes == 0
        apart = stride(load.offset, fast) == 1 and stride(load.offset, slow) != fast.extent
        once = load.axes == set(loops) and volume(loops) == load.buffer.size
        epilogue = writer.is_contraction or any(x.buffer in self.products for x in writer.loads)
        if whole_vectors and apart and once and epilogue:
            self.terms[operand] = _Term(self.nest(operand, self.terms[operand], (*loops[:-2], slow, fast)))
