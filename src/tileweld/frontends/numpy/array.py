"""The stand-ins for arrays, NumPy scalars and lists while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...ir.dtypes import DType
from ...ir.sizes import LARGEST, Size, product
from ..compose.tensor import Tensor
from .recording import Recording, library_call

# By the name of NumPy's function. The modules that define them fill these in.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {}

_METHODS = frozenset(
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat round "  # noqa: SIM905
    "searchsorted squeeze std sum swapaxes take trace var".split()
)
_STATIC = "If it is an argument that seldom changes, name it in jit(static=...)."
_LOOPS = (
    "A loop runs natively if it is a `for` or a `while` statement in a function whose source Python can find, or a "
    "call of tileweld.fori_loop or tileweld.while_loop."
)
LOOP_ADVICE = f"{_LOOPS} {_STATIC}"


class Lens(NamedTuple):
    """How a view shows its base."""

    base: Array
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None  # the base's old elements and the view's new ones give the base's
    is_view: Callable[[], bool] | None  # asked only where it matters, if NumPy may have made a copy


class Memory(NamedTuple):
    """All that can change about an array."""

    elements: Tensor
    seen: Tensor | None = None  # a view's base, when the elements were last read from it
    # Arrays that are this one in some calls only. A write spoils them, and any use of them then calls the function.
    sharers: tuple[tuple[Array, Callable[[], NoReturn]], ...] = ()
    spoilt: Callable[[], NoReturn] | None = None


class Array:
    """`isinstance` takes it for what it stands for, so our own code has to ask for `Array` first."""

    __slots__ = ("_lens", "born", "is_lent", "is_ordered", "is_scalar", "memory", "recording", "variable")
    __hash__ = None  # type: ignore[assignment]
    weak = False  # a Python number, whose type gives way to an array's

    def __init__(self, recording: Recording, tensor: Tensor, variable: str | None = None) -> None:
        self.recording, self.memory, self.born = recording, Memory(tensor), recording.tick()
        self.variable = variable  # the wrapper's, if it comes from outside the function
        self.is_scalar = not tensor.rank  # which is replaced where an array of rank 0 is changed
        self.is_ordered = False  # known to be C-contiguous
        self.is_lent = False  # NumPy has its elements, in an array that a change would not reach
        self._lens: Lens | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @staticmethod
    def of_size(recording: Recording, size: Size) -> Any:
        return PROTOCOLS["size"](recording, size)

    def like(self, tensor: Tensor) -> Array:
        return Array(self.recording, tensor)

    def boxed(self, is_ordered: bool = False) -> Array:
        """Marks a new one as an array, whatever its rank."""
        self.is_scalar, self.is_ordered = False, is_ordered
        return self

    def viewed(
        self,
        read: Callable[[Tensor], Tensor],
        write: Callable[[Tensor, Tensor], Tensor] | None,
        is_view: Callable[[], bool] | None = None,
    ) -> Array:
        view = self.like(read(self.tensor))
        if not self.is_scalar:
            view.boxed()._lens, view.memory = Lens(self, read, write, is_view), Memory(view._tensor, self.elements)
        return view

    @property
    def root(self) -> Array:
        """The array that owns its memory."""
        return self._lens.base.root if self._lens else self

    def is_contiguous(self) -> bool:
        """False means "not known"."""
        if self.variable and not self.is_scalar:
            return self.recording.wrapper.test(f"{self.variable}.flags.c_contiguous")
        if self._lens:
            return bool(self._lens.is_view and self._lens.is_view())
        return self.is_ordered or self.ndim < 2

    @property
    def _tensor(self) -> Tensor:
        return self.memory.elements

    @property
    def elements(self) -> Tensor:
        """As they are now, in the graph that has computed them."""
        if self.memory.spoilt:
            self.memory.spoilt()
        if self._lens and (base := self._lens.base.elements) is not self.memory.seen:
            self._require_view(self._lens)
            self.remember(self.memory._replace(elements=self._lens.read(self.recording.here(base)), seen=base))
        return self._tensor

    @property
    def tensor(self) -> Tensor:
        """Its elements, in the graph at hand."""
        return self.recording.here(self.elements)

    def remember(self, memory: Memory) -> None:
        if self.recording.log is not None:
            self.recording.log.setdefault(id(self), (self, self.memory))
        self.memory = memory

    def aliases(self) -> list[Array]:
        """The arrays whose memory it may show."""
        return [self.root, *(other for other, _ in self.root.memory.sharers)]

    def may_share(self, other: Array, on_clash: Callable[[], NoReturn]) -> None:
        for a, b in (self, other), (other, self):
            if not any(b is known for known in a.aliases()):
                a.remember(a.memory._replace(sharers=(*a.memory.sharers, (b, on_clash))))

    def tensor_as(self, dtype: DType) -> Tensor:
        return self.tensor.cast(dtype)

    def assign(self, new: Tensor) -> None:
        """Over all its elements, and so over its base's."""
        if self.is_scalar:
            raise TypeError("a scalar cannot be written to")
        if self.is_lent:
            self.recording.leave_to_numpy("it changes an array of which an untraced call may have made a view")
        new = new.cast(self.tensor.dtype).broadcast(self.tensor.shape)
        if self._lens:
            base, _, write, _ = self._lens
            self._require_view(self._lens)
            if write is None:
                self.recording.refuse("this view is read-only", "Copy it.")
            base.assign(write(base.tensor, new))
        for other, on_clash in self.memory.sharers:
            other.remember(other.memory._replace(spoilt=on_clash))
        self.remember(self.memory._replace(elements=new, seen=self._lens and self._lens.base.elements))

    def _require_view(self, lens: Lens) -> None:
        if lens.is_view and not lens.is_view():
            cause = (
                "an array changes while its reshape is in use, and jit cannot tell if NumPy would share their memory"
            )
            if self.root.variable:
                self.recording.leave_to_numpy(cause)
            self.recording.refuse(cause, "Write .reshape(...).copy(), or reshape after the assignment.")

    # What NumPy and Python ask of it

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return PROTOCOLS["ufunc"](self.recording, ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return PROTOCOLS["function"](self.recording, function, arguments, keywords)

    def __getitem__(self, key: Any) -> Any:
        return PROTOCOLS["get"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        PROTOCOLS["set"](self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *arguments, **keywords: getattr(np, name)(self, *arguments, **keywords)
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        self.recording.refuse(f"jit cannot trace an array's .{name}", "Use it on the result, outside the function.")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(Array.of_size(self.recording, size) for size in self._tensor.shape)

    @property
    def ndim(self) -> int:
        return self._tensor.rank

    @property
    def size(self) -> Any:
        return Array.of_size(self.recording, product(self._tensor.shape))

    def item(self) -> Any:
        return PROTOCOLS["item"](self)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        Flat(self)[:] = value

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        self.recording.step("astype")
        if not copy and self.dtype == dtype:
            return self
        result = self.like(self.tensor_as(self.recording.dtype(dtype)))
        return result if self.is_scalar else result.boxed(self.is_ordered)

    def copy(self) -> Array:
        return self.like(self.tensor) if self.is_scalar else self.like(self.tensor).boxed(is_ordered=True)

    def __copy__(self, memo: Any = None) -> Array:
        return self if self.is_scalar else self.like(self.tensor).boxed()

    __deepcopy__ = __copy__

    def sort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        self.assign(FUNCTIONS["sort"](self.recording, self, operator.index(axis)).tensor)

    def put(self, indices: Any, values: Any) -> None:
        FUNCTIONS["put"](self.recording, self, indices, values)

    def flatten(self) -> Array:
        return self.reshape(-1).copy()

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ValueError("an array is filled with a scalar")
        self[...] = value

    def reshape(self, *shape: Any) -> Array:
        return FUNCTIONS["reshape"](self.recording, self, shape[0] if len(shape) == 1 else shape)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    # Its value, which a trace has only if it is constant or can be built in

    def known(self) -> Any:
        value = self.recording.builder.constant_value(self.elements.node)
        if value is None and (sources := self.recording.outside_sources(self.elements)):
            self.recording.build_in(*sources)
        return value

    def can_be_known(self) -> bool:
        recording = self.recording
        sources = recording.outside_sources(self.elements)
        is_constant = recording.builder.constant_value(self.elements.node) is not None
        return is_constant or bool(sources and recording.drawn.isdisjoint(sources))

    def truth(self) -> Tensor:
        return self.tensor.cast(DType.BOOL).reshape([])

    def _value(self, use: str, fix: str) -> Any:
        if (value := self.known()) is None:
            self.recording.refuse(f"{use} needs a value that is known only when the compiled function runs", fix)
        return value

    def __bool__(self) -> bool:
        recording = self.recording
        if recording.builder.constant_value(self.elements.node) is None:
            may_build_in = not (recording.has_loop or recording.unrolling) and self.can_be_known()
            if not may_build_in and (way := recording.decide(self.truth())) is not None:
                return way
        fix = f"Write np.where(condition, a, b) for a branch, and & or | for `and` or `or`. {_LOOPS}"
        return bool(self._value("a branch", fix))

    def __index__(self) -> int:
        return operator.index(self._value("an integer", LOOP_ADVICE))

    def __int__(self) -> int:
        return int(self._value("int()", f"Write .astype(int). {_STATIC}"))

    def __float__(self) -> float:
        return float(self._value("a Python float", f"Use NumPy's function, or .astype(float). {_STATIC}"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if (value := self.known()) is None:
            self.recording.leave_to_numpy(f"{library_call() or 'an untraced call'} needs an array's values")
        array = np.array(value, dtype)
        if not copy and not self.is_scalar:
            array.flags.writeable, self.root.is_lent = False, True
        return array

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[number] for whole in [self] for number in range(len(whole)))  # lazily, for np.iterable

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __repr__(self) -> str:
        if not self.recording.is_over:
            self.recording.leave_to_numpy("it makes text of an array")
        return f"<traced {self.dtype}{list(self._tensor.shape)}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def as_size(self) -> Size:
        if self.ndim or not self.tensor.dtype.is_integer:
            self.recording.refuse(
                f"a size or a bound must be an integer, not {self.dtype} of rank {self.ndim}", "Write .astype(int)."
            )
        recording, bounded = self.recording, self.tensor.cast(DType.I64).at_least(-LARGEST).at_most(LARGEST)
        known = recording.measured.get(key := self.elements.node)
        if known is None or known[0] not in recording.builders():
            known = recording.measured[key] = recording.builder, recording.builder.measure(bounded.node, "", -LARGEST)
        return recording.builder.resolve(known[1])


def as_size(value: Any) -> Size:
    return value.as_size() if isinstance(value, Array) else operator.index(value)


def as_array(recording: Recording, value: Any) -> Array:
    """`np.asarray`, but a Python number stays one."""
    if isinstance(value, Array):
        return value
    if isinstance(value, List):
        return value.as_array()
    if isinstance(value, list | tuple) and contains_array(value):
        return FUNCTIONS["stack"](recording, value)  # type: ignore[no-any-return]
    if type(value) in (bool, int, float):
        return PROTOCOLS["number"](recording, value)  # type: ignore[no-any-return]
    return Array(recording, recording.constant(value))


def contains_array(value: Any) -> bool:
    if isinstance(value, Array | List):
        return True
    return isinstance(value, list | tuple) and any(map(contains_array, value))


class Flat:
    """An array's `.flat`."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __getitem__(self, key: Any) -> Any:
        return self.base.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat, new = self.base.flatten(), as_array(self.base.recording, value)
        if new.ndim and (target := flat[key]).ndim:  # values repeat, or are cut short
            new = new.flatten()
            positions = FUNCTIONS["arange"](flat.recording, target.size)
            value = new[positions if new.size >= target.size else positions % new.size].reshape(target.shape)
        flat[key] = value
        self.base.assign(flat.tensor.reshape(self.base.tensor.shape))

    def __len__(self) -> int:
        return operator.index(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        self.base.recording.refuse("jit can only index and iterate over .flat", "Write .flatten().")

    def __eq__(self, other: object) -> Any:
        return self.base.flatten() == other

    def __ne__(self, other: object) -> Any:
        return self.base.flatten() != other


@Sequence.register
class List:
    """A list from outside. It can become an array of any length, and be appended to, with no look at its items.

    Any other use starts the trace over with a real list.
    """

    __slots__ = ("appended", "array", "recording", "variable")
    __hash__ = None  # type: ignore[assignment]
    __class__ = list  # type: ignore[assignment]

    def __init__(self, recording: Recording, variable: str) -> None:
        self.recording, self.variable = recording, variable
        self.appended: list[Any] = []
        self.array: Tensor | None = None

    def append(self, item: Any) -> None:
        self.appended.append(item)

    def as_array(self) -> Array:
        wrapper = self.recording.wrapper
        code = wrapper.apply(_packed, self.variable)
        if self.appended or (self.array is None and wrapper.value(code) is None):
            self.unpack()
        if self.array is None:
            packed = wrapper.let(code)
            sample = wrapper.value(packed)
            wrapper.require(f"{packed}.dtype == {wrapper.constant(sample.dtype)} and {packed}.ndim == {sample.ndim}")
            self.array = self.recording.input(packed, None, outside=self.variable)
        return Array(self.recording, self.array)

    def unpack(self, *_: Any, **__: Any) -> NoReturn:
        self.recording.build_in(self.variable)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        inputs = tuple(x.as_array() if isinstance(x, List) else x for x in inputs)
        return PROTOCOLS["ufunc"](self.recording, ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return PROTOCOLS["function"](self.recording, function, arguments, keywords)

    def _beside(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, Array) and other.ndim else self.unpack()

    __add__ = __mul__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _beside
    __getattr__ = __getitem__ = __setitem__ = __delitem__ = __len__ = __iter__ = __contains__ = __repr__ = unpack
    __radd__ = __rmul__ = __iadd__ = __imul__ = __reversed__ = __array__ = __reduce_ex__ = __format__ = unpack


def _packed(items: list[Any]) -> Any:
    """The array of a list that holds only numbers, at any depth. Arrays in it might be written to meanwhile."""
    level: Any = items
    while (kinds := set(map(type, level))) and kinds <= {list, tuple}:
        level = [item for row in level for item in row]
    if not all(kind in (bool, int, float) or issubclass(kind, np.number | np.bool_) for kind in kinds):
        return None
    array = np.asarray(items)
    return array if DType.of(array.dtype) else None
