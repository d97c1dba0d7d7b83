"""Prints a sweep's values and stores as vector statements, at one place in its loop nest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from functools import lru_cache
from itertools import zip_longest

from ...ir import ops
from ...ir.dtypes import HALVES, DType
from ...ir.records import value_record
from ...ir.sizes import Axis, Expr, Size, Var, from_terms, leaves, stride, substitute, terms_of
from ...ir.tile import Store, Sweep, lane_stride
from ...ir.values import Checked, Holds, Index, Literal, Load, Map, Role, Value, walk
from ..c_text import Writer, integer, operand
from .c_text import SHORT_INTEGERS, computed, converted, declare_size, splat
from .columns import Record, records

_OPERATORS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/"}
_EXPS = (ops.EXP, ops.EXP_NONPOSITIVE)
_ROUNDS_AT_ONCE = DType.F32, DType.I32
_MAY_OVERFLOW = {ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.NOT, ops.SHL, ops.POW}


@value_record
class Body:
    out: Writer
    sweep: Sweep
    width: int
    names: dict[Value | Record | Expr, str] = field(default_factory=dict)  # what this scope and those around it hold
    fixed: set[Axis] = field(default_factory=set)  # the loops whose parts of addresses have names
    count: str | None = None  # how many lanes are in use; None for all
    assumed: frozenset[Size] = frozenset()  # conditions that hold in every lane here
    at_edge: bool = False  # conditions that are the same in every lane are likely to fail here
    abreast: int = 1  # the stores are this many copies, whose values are best computed in step
    streamed: frozenset[Store] = frozenset()
    stream: str = "0"  # whether those stores are to bypass the cache
    may_pad: bool = True  # vectors start at a multiple of their width

    def inner(self, **changes: object) -> Body:
        return replace(self, names=dict(self.names), fixed=set(self.fixed), **changes)  # type: ignore[arg-type]

    @property
    def indices(self) -> list[Size]:
        sweep = self.sweep
        return [*(index for value in sweep.values for index in value.indices), *(x.offset for x in sweep.stores)]

    def step(self, size: Size) -> Size | None:
        return lane_stride(size, self.sweep.lane, self.width)

    def hoist(self, bound: Iterable[Axis]) -> None:
        """Computes every value that depends on these loops alone."""
        known = set(bound)
        self.compute(value for value in self._in_order() if value.axes <= known)

    def compute(self, roots: Iterable[Value]) -> None:
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            value, ready = stack.pop()
            if value in self.names:
                continue
            if ready:
                self.names[value] = self._named(value)
            else:
                stack.append((value, True))
                stack.extend((x, False) for x in reversed(self._needs(value)))

    def _in_order(self) -> list[Value]:
        """Copies go in step, so that what they share is used up at once and needs no register for long."""
        if self.abreast == 1:
            return [value for value in self.sweep.values if not _is_fusible(value)]
        stores, each = self.sweep.stores, len(self.sweep.stores) // self.abreast
        copies = (walk(x.value for x in stores[first : first + each]) for first in range(0, len(stores), each))
        return [x for step in zip_longest(*copies) for x in step if isinstance(x, Map) and not _is_fusible(x)]

    def __getitem__(self, value: Value) -> str:
        if value not in self.names:
            self.compute([value])
        return self.names[value]

    def name_rows(self, bound: Iterable[Axis]) -> None:
        """Names the part of each address that these loops fix."""
        known = set(bound)
        for offset in (*(load.offset for load in self.sweep.loads), *(store.offset for store in self.sweep.stores)):
            row = _fixed_part(offset, frozenset(known))
            if isinstance(row, Expr) and not isinstance(row, Var) and row not in self.names:
                self.names[row] = self.out.fresh("row")
                declare_size(self.out, self.names[row], integer(row))
        self.fixed.update(known)

    def pointer(self, name: str, offset: Size, names: Mapping[Var, str] | None = None) -> str:
        row = _fixed_part(offset, frozenset(self.fixed))
        if isinstance(row, Expr) and row in self.names:
            name, offset = f"{name} + {self.names[row]}", offset - row
        return name if offset == 0 else f"{name} + {operand(offset, names)}"

    def undecided(self, conditions: Iterable[Size]) -> list[Size]:
        return [condition for condition in conditions if condition not in self.assumed]

    def _needs(self, value: Value) -> tuple[Value, ...]:
        if isinstance(value, Map) and value.op is ops.SELECT:
            test = value.inputs[0]
            if isinstance(test, Holds) and not self.undecided(test.conditions):
                return value.inputs[1:2]
        if (position := self._fused_operand(value)) is not None:
            return (*value.inputs[position].inputs, value.inputs[1 - position])
        return value.inputs

    def fuses(self, term: Value, into_nonnegative: bool) -> bool:
        """Whether a sum takes the term's last product unrounded. That of an exp is exact, so the IR need not say."""
        if not (into_nonnegative and isinstance(term, Map) and term.op in _EXPS and term.dtype is DType.F32):
            return _is_fusible(term)
        reads = [*(x for value in self.sweep.values for x in value.inputs), *(x.value for x in self.sweep.stores)]
        return reads.count(term) == 1

    def fused(self, total: str, term: Value, negated: bool = False) -> str:
        """The total plus a term that it `fuses`."""
        assert isinstance(term, Map)
        first, *rest = (self[x] for x in term.inputs)
        if term.op in _EXPS:
            return f"tw_add_{term.op.name}_f32({total}, {first})"
        if term.op is ops.SHORT_MUL:
            return f"tw_add_short_mul_i32({total}, {first}, {rest[0]})"
        return f"tw_fma_{term.dtype}({apply(ops.NEG, term.dtype, first) if negated else first}, {rest[0]}, {total})"

    def _fused_operand(self, value: Value) -> int | None:
        """The position of the term that a sum or a difference fuses."""
        if isinstance(value, Map) and value.op in (ops.ADD, ops.SUB):
            for position, other in (1, value.inputs[0]), (0, value.inputs[1]):
                positive = value.op is ops.ADD and isinstance(other, Literal) and other.value > 0
                if self.fuses(value.inputs[position], positive) and (value.op is ops.ADD or value.dtype.is_float):
                    return position
        return None

    def _varies(self, value: Value) -> bool:
        return self.sweep.lane in value.axes

    def _named(self, value: Value) -> str:
        kind = f"v{computed(value.dtype)}"
        match value:
            case Literal():
                return splat(value.dtype, value.value)
            case Map(op=ops.SELECT) if self._needs(value) != value.inputs:
                return self.names[value.inputs[1]]
            case Map():
                text = self._map(value)
            case Index():
                text = self._index(value.value, value.dtype)
            case Holds():
                text = self._mask(value.conditions)
            case Load():
                text = self._load(value)
            case Checked():
                kind, text = kind if self._varies(value) else "int64_t", self._checked(value)
        name = self.out.fresh("v")
        self.out.declare(
            name, f"const {kind} {name} = {text};", f"(void)({text});" if isinstance(value, Checked) else ""
        )
        return name

    def _map(self, value: Map) -> str:
        if (position := self._fused_operand(value)) is not None:
            term, other = value.inputs[position], self.names[value.inputs[1 - position]]
            if value.op is ops.SUB and position == 0:
                other = apply(ops.NEG, value.dtype, other)
            return self.fused(other, term, negated=value.op is ops.SUB and position == 1)
        operands, source = [self.names[x] for x in value.inputs], value.inputs[-1].dtype
        if value.op is ops.CAST:
            if source is DType.F64 and value.dtype in HALVES:
                return f"tw_round_f64_{value.dtype}({operands[0]})"
            text = self._unwrapped(value)
            return text if computed(value.dtype) is value.dtype else f"tw_round_{value.dtype}({text})"
        last = value.inputs[-1]
        if value.op in (ops.DIV, ops.REM) and source.is_integer and isinstance(last, Literal) and last.value > 0:
            return f"tw_{value.op.name}_by_{computed(source)}({operands[0]}, {int(last.value)}u)"
        text = apply(ops.MUL if value.op is ops.FUSIBLE_MUL else value.op, source, *operands)
        return f"tw_round_{source}({text})" if source in SHORT_INTEGERS and value.op in _MAY_OVERFLOW else text

    def _unwrapped(self, cast: Value) -> str:
        """A cast, without the rounding or wrapping that a short type needs in a register, and not in memory."""
        (source,) = cast.inputs
        if (
            isinstance(source, Map)
            and source.op is ops.RINT
            and (source.dtype, computed(cast.dtype)) == _ROUNDS_AT_ONCE
        ):
            return f"tw_nearest_i32({self[source.inputs[0]]})"
        return converted(self[source], source.dtype, cast.dtype)

    def _by_lane(self, dtype: DType, element: str, conditions: str = "") -> str:
        """The slow way, for what is not linear in the lane. The texts are in terms of `lane`."""
        name = self.out.fresh("each")
        self.out(f"tw_{dtype} {name}[TW_LANES] = {{0}};")
        with self.out.block(f"for (int lane = 0; lane < {self.count or 'TW_LANES'}; lane++)"):
            self.out(f"{f'if ({conditions}) ' if conditions else ''}{name}[lane] = {element};")
        return f"tw_load_{dtype}({name})"

    def _in_lane(self) -> dict[Var, str]:
        lane = self.sweep.lane
        return {lane: f"({lane.name} + lane)"} if lane else {}

    def _index(self, size: Size, dtype: DType) -> str:
        if (step := self.step(size)) is None:
            return self._by_lane(dtype, integer(size, self._in_lane()))
        first, steps = f"tw_splat_{dtype}({integer(size)})", f"tw_iota_{dtype}()"
        steps = steps if step == 1 else apply(ops.MUL, dtype, steps, f"tw_splat_{dtype}({integer(step)})")
        return first if step == 0 else apply(ops.ADD, dtype, first, steps)

    def _mask(self, conditions: Iterable[Size], in_use: bool = False) -> str:
        masks = [f"tw_lanes_below({self.count})"] if in_use and self.count else []
        conditions = self.undecided(conditions)
        if uniform := [condition for condition in conditions if self.step(condition) == 0]:
            masks.append(f"tw_splat_bool({all_hold(uniform)})")
        for condition in (c for c in conditions if c not in uniform):
            if not isinstance(step := self.step(condition), int):
                masks.append(self._by_lane(DType.BOOL, all_hold([condition], self._in_lane())))
            elif step < 0:
                masks.append(f"tw_lanes_below({integer(condition // -step + 1)})")
            else:
                masks.append(f"tw_not_bool(tw_lanes_below({integer(-(condition // step))}))")
        result = masks.pop() if masks else "tw_splat_bool(1)"
        for mask in masks:
            result = apply(ops.AND, DType.BOOL, mask, result)
        return result

    def _checked(self, value: Checked) -> str:
        index, extent = self.names[value.inputs[0]], integer(value.extent)
        if self._varies(value):
            return f"tw_check({index}, {extent}, {self._mask(value.where, in_use=True)}, job, {value.fault})"
        text = f"tw_check_one(tw_first_i64({index}), {extent}, job, {value.fault})"
        return f"{all_hold(value.where)} ? {text} : 0" if value.where else text

    def _load(self, load: Load) -> str:
        via = dict(zip(load.via, load.inputs, strict=True))
        varying = {axis: self.names[x] for axis, x in via.items() if self._varies(x)}
        names: dict[Var, str] = {
            axis: str(x.value) if isinstance(x, Literal) else self.names[x]
            for axis, x in via.items()
            if axis not in varying
        }
        where, dtype, step = self.undecided(load.where), load.dtype, self.step(load.offset)
        steps = {axis: stride(load.offset, axis) for axis in varying}
        if step is None or any(s is None or leaves(s) & {*varying, self.sweep.lane} for s in steps.values()):
            for axis, name in varying.items():
                names[axis] = f"{(spilled := self.out.fresh('each'))}[lane]"
                self.out(f"tw_i64 {spilled}[TW_LANES];", f"tw_store_i64({spilled}, {name});")
            names |= self._in_lane()
            return self._by_lane(dtype, f"{load.buffer}[{integer(load.offset, names)}]", all_hold(where, names))
        base = substitute(load.offset, dict.fromkeys(varying, 0))
        pointer = self.pointer(load.buffer.name, base, names)
        uniform = all(self.step(condition) == 0 for condition in where)
        if not varying and uniform:
            text = self._unmasked(load, pointer, step, names)
            return f"{all_hold(where)} ? {text} : {splat(dtype, 0)}" if where else text
        mask = self._mask(where, in_use=True)
        if not varying and step == 1:
            return f"tw_load_if_{dtype}({pointer}, {mask})"
        offsets = apply(ops.MUL, DType.I64, "tw_iota_i64()", f"tw_splat_i64({integer(step, names)})")
        for axis, name in varying.items():
            scaled = apply(ops.MUL, DType.I64, name, f"tw_splat_i64({integer(steps[axis] or 0, names)})")
            offsets = apply(ops.ADD, DType.I64, offsets, name if steps[axis] == 1 else scaled)
        if not where and self.count is None:
            return f"tw_pick_{dtype}({pointer}, {offsets})"
        return f"tw_gather_{dtype}({pointer}, {offsets}, {mask})"

    def _unmasked(self, load: Load, pointer: str, step: Size, names: Mapping[Var, str]) -> str:
        dtype = load.dtype
        if step == 0:
            return f"tw_load_one_{dtype}({pointer})"
        if step == 1:
            whole = self.count is None or load.buffer.role is Role.SCRATCH
            return f"tw_load_{dtype}({pointer})" if whole else f"tw_load_part_{dtype}({pointer}, {self.count})"
        if self.count is None and step == -1:
            return f"tw_load_reversed_{dtype}({pointer})"
        if self.count is None and self.sweep.lane and not load.via and not self.undecided(load.where):
            plain = [(x.buffer, x.offset) for x in self.sweep.loads if not x.via and not self.undecided(x.where)]
            if record := records(plain, self.sweep.lane, reading=True).get((load.buffer, load.offset)):
                if record not in self.names:
                    name = self.names[record] = self.out.fresh("columns")
                    arguments = self.pointer(record.buffer.name, record.offset) + record.arguments(integer(step))
                    self.out(f"v{computed(dtype)} {name}[{record.width}];")
                    self.out(f"tw_load_columns{record.width}_{dtype}({arguments}, {name});")
                return f"{self.names[record]}[{load.offset - record.offset}]"
        return f"tw_load_strided_{dtype}({pointer}, {integer(step, names)}, {self.count or 'TW_LANES'})"

    def store_all(self) -> None:
        """The sweep's stores that reduce nothing."""
        for buffer, offset in self.sweep.prefetches if self.count is None else ():
            self.out(
                f"{'if (!stream) ' if buffer.role is Role.OUTPUT else ''}tw_prefetch({buffer}, {integer(offset)});"
            )
        self.compute(self._in_order() if self.abreast > 1 else ())
        stores = {(store.buffer, store.offset): store for store in self.sweep.stores if not store.reduction}
        grouped = records(stores, self.sweep.lane, reading=False) if self.sweep.lane and self.count is None else {}
        done: set[Record] = set()
        for key, store in stores.items():
            if (record := grouped.get(key)) is None:
                value = self._to_store(store)
                for load in self.sweep.loads if store.buffer.role is Role.OUTPUT else ():
                    if (load.offset, load.dtype) == (store.offset, store.buffer.dtype):
                        self[load]  # now, since an input that is updated in place is about to lose it
                self.store(store, value, store.value.dtype)
            elif record not in done:
                done.add(record)
                dtype = record.buffer.dtype
                members = [stores[record.buffer, record.offset + column].value for column in range(record.width)]
                columns = ", ".join(converted(self[value], value.dtype, dtype) for value in members)
                arguments = self.pointer(record.buffer.name, record.offset) + record.arguments(integer(record.step))
                self.out(
                    f"tw_store_columns{record.width}_{dtype}({arguments}, (const v{computed(dtype)}[]){{{columns}}});"
                )

    def _to_store(self, store: Store) -> str:
        """Without a last cast to a short type, where the store rounds or wraps in the same way."""
        value, dtype = store.value, store.buffer.dtype
        if dtype in HALVES and is_cast(value) and value.inputs[0].dtype is dtype:
            value = value.inputs[0]
        is_short = is_cast(value) and value.dtype is dtype and computed(dtype) is not dtype
        rounds_twice = is_short and dtype in HALVES and value.inputs[0].dtype is DType.F64
        return self._unwrapped(value) if is_short and not rounds_twice else self[store.value]

    def store(self, store: Store, text: str, dtype: DType) -> None:
        kind, pointer, step = (
            store.buffer.dtype,
            self.pointer(store.buffer.name, store.offset),
            self.step(store.offset),
        )
        text = converted(text, dtype, kind)
        if step is None:
            name = self.out.fresh("each")
            self.out(f"tw_{kind} {name}[TW_LANES];", f"tw_store_{kind}({name}, {text});")
            with self.out.block(f"for (int lane = 0; lane < {self.count or 'TW_LANES'}; lane++)"):
                self.out(f"{store.buffer}[{integer(store.offset, self._in_lane())}] = {name}[lane];")
        elif step == 0:
            self.out(f"tw_store_part_{kind}({pointer}, {text}, 1);")
        elif step != 1:
            self.out(f"tw_store_strided_{kind}({pointer}, {integer(step)}, {text}, {self.count or 'TW_LANES'});")
        elif self.count and not (store.padded and self.may_pad):
            self.out(f"tw_store_part_{kind}({pointer}, {text}, {self.count});")
        elif store in self.streamed:
            self.out(f"{self.stream} ? tw_stream_{kind}({pointer}, {text}) : tw_store_{kind}({pointer}, {text});")
        else:
            self.out(f"tw_store_{kind}({pointer}, {text});")


def apply(op: ops.Op, dtype: DType, *operands: str) -> str:
    if computed(dtype) is DType.F32 and op in _OPERATORS:
        return f" {_OPERATORS[op]} ".join(operands)
    return f"tw_{op.name}_{computed(dtype)}({', '.join(operands)})"


def is_cast(value: Value) -> bool:
    return isinstance(value, Map) and value.op is ops.CAST


def _is_fusible(value: Value) -> bool:
    return isinstance(value, Map) and value.op in (ops.FUSIBLE_MUL, ops.SHORT_MUL)


def all_hold(conditions: Iterable[Size], names: Mapping[Var, str] | None = None) -> str:
    return " && ".join(f"{integer(condition, names)} >= 0" for condition in conditions)


@lru_cache(maxsize=1 << 12)
def _fixed_part(offset: Size, known: frozenset[Axis]) -> Size:
    """The terms, besides the constant, that depend on no other loops."""

    def fixed(var: Var) -> bool:
        return var in known or not isinstance(var, Axis)

    terms = terms_of(offset).items()
    return from_terms({m: c for m, c in terms if m and all(fixed(var) for atom in m for var in atom.leaves)})
