"""`Operation`, a translator's view of one ONNX node. What it leaves unread is refused, not silently ignored."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from onnx import NodeProto, TensorProto

from ...errors import Ambiguous, UnsupportedError, ValuesNeeded
from ...ir.build.builder import Builder
from ...ir.dtypes import ALL, DType
from ...ir.graph import Input, Node
from ...ir.ops import Array
from ...ir.program import Form
from ...ir.sizes import Expr, Size, is_measured, maximum, product
from ..compose.tensor import Tensor
from .shape_tensors import MOST_ELEMENTS, ShapeTensors
from .source import Body, Coded, Unreadable
from .tensors import DTYPES, type_name
from .values import Composite, Value, kind_of, parts_of

T = TypeVar("T")
FIX = "Correct the model, or export it again."
_LONGEST_OPERAND = 1 << 16  # a Split has one size for each output


class Operation:
    def __init__(
        self,
        shape_tensors: ShapeTensors,
        opset: int,
        operands: Sequence[Value | None],
        attributes: Mapping[str, object],
        outputs: Sequence[str],
        run: Callable[[Body, Builder, Sequence[Value]], list[Value]],
    ) -> None:
        self.builder, self.shape_tensors, self.outputs = shape_tensors.builder, shape_tensors, outputs
        self.opset = opset  # of the op's own domain
        self.run = run  # translates a subgraph on these inputs, with this builder or one of its descendants
        self._operands, self._attributes = list(operands), attributes
        self._measured: list[Tensor] = []
        self._unread_attributes = set(attributes)
        self._unread_operands = {position for position, x in enumerate(operands) if x is not None}

    def fail(self, cause: str, fix: str = FIX) -> NoReturn:
        self.builder.fail(f"{cause}. {fix}")

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{self.builder.origin}: tileweld does not support {what} yet.")

    def ambiguous(self, what: str) -> NoReturn:
        raise Ambiguous(f"{self.builder.origin}: tileweld does not support {what}, on which engines disagree.")

    def finish(self) -> None:
        if self._unread_operands:
            self.fail(f"it takes no input at position {min(self._unread_operands)} in opset {self.opset}")
        if self._unread_attributes:
            self.unsupported(f"its attribute {min(map(str, self._unread_attributes))!r} in opset {self.opset}")

    def wrap(self, node: Node) -> Tensor:
        return Tensor(self.builder, node)

    # Operands

    def value(self, position: int) -> Value:
        """An operand of any kind."""
        if (value := self._operands[position] if self.has_input(position) else None) is None:
            self.fail(f"its input at position {position} is missing")
        self._unread_operands.discard(position)
        return value

    def values(self, first: int) -> list[Value]:
        return [self.value(position) for position in range(first, len(self._operands))]

    def uncode(self, positions: Sequence[int]) -> np.dtype[Any] | None:
        """The small type of these operands, if the first has one. From now on they read as their uint8 codes."""
        if not isinstance(first := self.value(positions[0]), Composite) or first.form is not Form.CODED:
            return None
        for position in filter(self.has_input, positions):
            if not isinstance(x := self.value(position), Composite) or (x.form, x.dtype) != (first.form, first.dtype):
                self.fail(f"its input at position {position} must have the type {first.dtype}", "Cast it first.")
            self._operands[position] = x.parts[0]
        return first.dtype

    def refuse(self, position: int) -> NoReturn:
        """For an operand of a kind that the translator cannot take."""
        if isinstance(value := self.value(position), Composite):
            self.unsupported(f"{kind_of(value)} as its input at position {position}")
        self.fail(f"its input at position {position} cannot be a tensor")

    def optional(self, position: int, types: Collection[DType] = ALL) -> Tensor | None:
        node = self._operands[position] if position < len(self._operands) else None
        if node is None:
            return None
        if isinstance(node, Composite):
            self.refuse(position)
        self._unread_operands.discard(position)
        if node.dtype not in types:
            allowed = ", ".join(str(dtype) for dtype in DType if dtype in types)
            self.fail(f"its input at position {position} has type {node.dtype}", f"Cast it to one of: {allowed}.")
        return Tensor(self.builder, node)

    def input(self, position: int, types: Collection[DType] = ALL, ranks: Collection[int] | None = None) -> Tensor:
        if (x := self.optional(position, types)) is None:
            self.fail(f"its input at position {position} is missing")
        if ranks is not None and x.rank not in ranks:
            self.fail(f"its input at position {position} cannot have rank {x.rank}", "Check the shapes of the inputs.")
        return x

    def inputs(self, types: Collection[DType] = ALL) -> list[Tensor]:
        """One or more, all of one type."""
        first = self.input(0, types)
        return [first, *(self.input(position, [first.dtype]) for position in range(1, len(self._operands)))]

    def scalar(self, position: int, types: Collection[DType] = ALL) -> Tensor | None:
        """An optional input of one element, with rank 0."""
        x = self.optional(position, types)
        return None if x is None else x.squeeze(range(x.rank))

    def has_input(self, position: int) -> bool:
        return position < len(self._operands) and self._operands[position] is not None

    # Operands that decide a shape, and so have to be known now

    def known(self, x: Tensor) -> list[Size | float]:
        """The elements, in row-major order. If small inputs decide them, each value of those gets a build."""
        if (elements := self._elements(x)) is not None and not is_measured(
            *(e for e in elements if isinstance(e, Expr))
        ):
            return elements
        self.ask_for_values(x)
        if elements is not None:
            return elements
        self.unsupported("such an operand when it is computed at run time")

    def ask_for_values(self, *tensors: Tensor) -> None:
        """Returns only if no values of small inputs would settle these tensors, or by default all measured sizes."""
        sizes = (size for value in self._operands if value for x in parts_of(value) for size in self.builder.shape(x))
        shaped = [self.wrap(self.builder.scalar(size)) for size in sizes if is_measured(size)]
        names: dict[str, None] = {}
        for x in tensors or (*self._measured, *shaped):
            behind = self.shape_tensors.inputs_behind(x.node)
            if behind is None or not all(_is_shape_like(node, x.node) for node in behind.values()):
                return
            names |= dict.fromkeys(behind)
        if names:
            raise ValuesNeeded(tuple(names))

    def known_scalar(self, x: Tensor) -> Size | float | None:
        """Its one element, if that is known without its data."""
        return next(iter(self.shape_tensors.elements(x.node) or ()), None)

    def _elements(self, x: Tensor) -> list[Size | float] | None:
        if math.prod(size for size in x.shape if isinstance(size, int)) > _LONGEST_OPERAND:
            self.fail(f"an operand that describes a shape has the shape {list(x.shape)}")
        return self.shape_tensors.elements(x.node)

    def sizes(self, position: int) -> list[Size]:
        """Those that depend on data are measured in mid-run, and one build serves them all.

        Except in the general build, an input that is a whole shape is pinned, since its values make better kernels.
        """
        x = self.input(position, (DType.I64, DType.I32), ranks=(0, 1))
        count = product(x.shape)
        is_whole = isinstance(x.node, Input) and not self.builder.general
        pinned = not isinstance(count, int) or count > MOST_ELEMENTS or (is_whole and count > 1)
        if (elements := self._elements(x)) is None and pinned:
            self.ask_for_values(x)
        if elements is None and (not isinstance(count, int) or count > MOST_ELEMENTS):
            self.unsupported("a list of sizes whose own length depends on a size")
        sizes = self.shape_tensors.measure(x.node) if elements is None else list(map(_size, elements))
        if is_measured(*sizes):
            self._measured.append(x)
        return sizes

    def numbers(self, position: int) -> list[int]:
        """Like `sizes`, for an operand that may not vary from run to run."""
        elements = self.known(self.input(position, (DType.I64, DType.I32), ranks=(0, 1)))
        if any(isinstance(element, Expr) for element in elements):
            self.unsupported("axes or steps that depend on a symbolic size")
        return [int(element) for element in elements if not isinstance(element, Expr)]

    def axes_operand(self, position: int, since: int) -> list[int] | None:
        """`axes`, which was an attribute before that opset."""
        if self.opset < since:
            return self.integers("axes", None)
        return self.numbers(position) if self.has_input(position) else None

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.fail(f"there is no axis {axis} in a tensor of rank {rank}", "Correct the axis or the input's shape.")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        result = [self.axis(axis, rank) for axis in axes]
        if len(set(result)) < len(result):
            self.fail(f"its axes {list(axes)} name an axis twice")
        return result

    def divided(self, size: Size, parts: Size) -> Size:
        """Guards that nothing is left over."""
        divisor = maximum(parts, 1)
        problem = f"the size {{left}} is not a multiple of {parts if isinstance(parts, int) else 'another'}."
        self.builder.require_equal(size, size // divisor * parts, f"{problem} Check the shapes of the inputs.")
        return size // divisor

    # Attributes. Where the default is `...` there is none, and the attribute is required.

    def has(self, name: str) -> bool:
        return name in self._attributes

    def ignore(self, *names: str) -> None:
        """For attributes that cannot affect the result."""
        self._unread_attributes.difference_update(names)

    def _attribute(self, name: str, kind: type, description: str, default: object, element: type = object) -> Any:
        if name not in self._attributes:
            if default is ...:
                self.fail(f"its attribute {name!r} is missing")
            return default
        self._unread_attributes.discard(name)
        value = self._attributes[name]
        if isinstance(value, Unreadable | Coded) and kind is np.ndarray:
            self.unsupported(value.what if isinstance(value, Unreadable) else f"an attribute of type {value.dtype}")
        if not isinstance(value, kind) or (isinstance(value, list) and not all(isinstance(x, element) for x in value)):
            self.fail(f"its attribute {name!r} must be {description}")
        return value

    def integer(self, name: str, default: object = ...) -> int:
        return int(self._attribute(name, int, "an integer", default))

    def positive(self, name: str, default: object = ...) -> int:
        if (value := self.integer(name, default)) < 1:
            self.fail(f"its attribute {name!r} is {value}, but must be positive")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: object = ...) -> float:
        return float(self._attribute(name, float, "a float", default))

    def text(self, name: str) -> str:
        return str(self._attribute(name, str, "a string", ...))

    def choice(self, name: str, options: Sequence[str], required: bool = False) -> str:
        """The first option is the default."""
        value = self.text(name) if required or self.has(name) else options[0]
        if value not in options:
            self.fail(f"its attribute {name!r} is {value!r}", f"Use one of {list(options)}.")
        return value

    def integers(self, name: str, default: T) -> list[int] | T:
        result: list[int] | T = self._attribute(name, list, "a list of integers", default, int)
        return result

    def required_integers(self, name: str) -> list[int]:
        return list(self._attribute(name, list, "a list of integers", ..., int))

    def texts(self, name: str, default: T) -> list[str] | T:
        result: list[str] | T = self._attribute(name, list, "a list of strings", default, str)
        return result

    def reals(self, name: str) -> list[float]:
        return list(self._attribute(name, list, "a list of floats", ..., float))

    def array(self, name: str, default: object = ...) -> Array:
        return np.asarray(self._attribute(name, np.ndarray, "a tensor", default))

    def any_array(self, name: str) -> Array:
        """Like `array`, but it may hold strings, as objects."""
        if isinstance(value := self._attributes.get(name), Unreadable) and value.wire:
            tensor = NodeProto.FromString(value.wire).attribute[0].t
            if tensor.data_type == TensorProto.STRING:
                self.ignore(name)
                return np.array([text.decode(errors="replace") for text in tensor.string_data], object)
        return self.array(name)

    def coded(self, name: str) -> Coded | None:
        """The attribute, if it is a tensor of a small type."""
        if not isinstance(value := self._attributes.get(name), Coded):
            return None
        self.ignore(name)
        return value

    def body(self, name: str) -> Body:
        result: Body = self._attribute(name, Body, "a graph", ...)
        return result

    def dtype(self, name: str, default: DType | None = None) -> DType:
        code = self.integer(name, ... if default is None else 0)
        if default is not None and code == 0:
            return default
        if code not in DTYPES:
            self.unsupported(f"the type {type_name(code)}")
        return DTYPES[code]


def _size(element: Size | float) -> Size:
    return element if isinstance(element, Expr) else int(element)


def _is_shape_like(graph_input: Input, operand: Node) -> bool:
    """Whether it is reasonable to build once for each value of this input."""
    if graph_input is operand:
        return graph_input.rank <= 1
    sizes = [size for size in graph_input.shape if isinstance(size, int)]
    return len(sizes) == graph_input.rank and math.prod(sizes) <= (1 if graph_input.dtype.is_float else MOST_ELEMENTS)
