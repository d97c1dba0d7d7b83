"""Makes a graph of a document. Its inputs and outputs are as the kernel takes them: in their storage formats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...errors import TileweldError, UnsupportedError, genuine
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Graph, Node, Origin
from ...ir.ops import Array
from ...ir.sizes import Size
from ..compose.tensor import Tensor
from ..signature import Shapes, declare_inputs
from ..text import BadText
from .arithmetic import ARITHMETIC
from .document import Descriptor, Document
from .movement import MOVEMENT
from .operation import Operation
from .storage import from_storage, require_shape, to_storage

_TRANSLATIONS = ARITHMETIC | MOVEMENT


def to_graph(
    document: Document,
    *,
    shapes: Shapes | None = None,
    fixed: Mapping[tuple[int, int], int] | None = None,
    values: Mapping[str, Array] | None = None,
    general: bool = False,
) -> Graph:
    """Raises `ValuesNeeded` where a shape is an input that `values` lacks."""
    if unknown := [entry for entry in document.entries if entry.type not in _TRANSLATIONS]:
        names = ", ".join(dict.fromkeys(repr(entry.type) for entry in unknown))
        unknown[0].item.field("type").unsupported(f"tileweld lacks {names}. Write it in simpler ops.")
    builder = Builder(general)
    inputs = declare_inputs(builder, document.inputs, shapes or {}, fixed or {}, values)
    tensors: dict[str, Tensor] = {}
    for source in document.sources:
        node = inputs[source.name] if source.value is None else builder.constant(source.value)
        tensors[source.name] = from_storage(Tensor(builder, node), source)
    vectors: dict[Node, Sequence[Size]] = {}
    for position, entry in enumerate(document.entries):
        builder.origin = Origin(position, entry.type, entry.name)
        try:
            found = _TRANSLATIONS[entry.type](Operation(document, entry, builder, tensors, vectors))
        except (BadText, UnsupportedError):
            raise
        except genuine(TileweldError) as error:
            entry.item.fail(str(error))
        results = found if isinstance(found, list) else [found]
        if len(results) != len(entry.outputs):
            entry.item.field("output_desc").fail(f"{entry.type} has {len(results)} outputs.")
        tensors |= {x.name: _as_declared(result, x) for x, result in zip(entry.outputs, results, strict=True)}
    return builder.finish([(x.name, to_storage(tensors[x.name].cast(x.dtype), x).node) for x in document.results])


def _as_declared(x: Tensor, declared: Descriptor) -> Tensor:
    if x.dtype is not declared.dtype and (x.dtype, declared.dtype) != (DType.BOOL, DType.I8):
        declared.item.fail(f"the op gives {x.dtype.numpy.name}, not {declared.dtype.numpy.name}. Add a Cast.")
    if {x.shape, declared.logical_shape} == {(), (1,)}:
        return x.reshape(declared.logical_shape)
    require_shape(x, declared.logical_shape, declared.item.field("ori_shape", "shape"))
    return x
