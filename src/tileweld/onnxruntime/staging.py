"""The options that change what a session loads or make it write a model. Each works on a copy of the model's graph."""

from __future__ import annotations

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from ..errors import TileweldError, genuine, suppress
from ..store.sources import parse
from .installed import native
from .options import DATA_FOLDER, GraphOptimizationLevel, SessionOptions, entry_of

if TYPE_CHECKING:
    from onnx import ModelProto

_DATA_NAME = "session.optimized_model_external_initializers_file_name"
_DATA_LEAST = "session.optimized_model_external_initializers_min_size_in_bytes"
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_seed: list[int] = []


def set_seed(seed: int) -> None:
    """For the random ops with no seed of their own, in the sessions that are made from now on."""
    _seed[:] = [int(seed)]


def changes_weights(options: SessionOptions) -> bool:
    return bool(
        entry_of(options, DATA_FOLDER) or getattr(options, "_initializers", ()) or getattr(options, "_files", ())
    )


@contextmanager
def staged(content: Path | bytes, options: SessionOptions) -> Iterator[Path | None]:
    """A file of the model as the options make it, with its data or links to that beside it. None if they leave it."""
    model = _read(content) if _seed or changes_weights(options) else None
    if model is None or not (_give_seeds(model) or changes_weights(options)):
        yield None
        return
    own = content.parent if isinstance(content, Path) else None
    with tempfile.TemporaryDirectory(prefix="tileweld-") as name:
        _place_data(
            model, options, Path(given).absolute() if (given := entry_of(options, DATA_FOLDER)) else own, Path(name)
        )
        (path := Path(name, "model.onnx")).write_bytes(model.SerializeToString())
        yield path


def _read(content: Path | bytes) -> ModelProto | None:
    """None leaves it to the loader to say what is wrong."""
    from onnx import ModelProto

    with suppress(Exception):  # its type depends on the build of protobuf
        model: ModelProto = ModelProto.FromString(content.read_bytes() if isinstance(content, Path) else content)
        return model if model.HasField("graph") else None
    return None


def _parts(message: Any, kind: str) -> Iterator[Any]:
    """The messages of that kind, at any depth."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name not in ("TensorProto", "ValueInfoProto"):
        for field, value in message.ListFields():
            for part in () if not field.message_type else [value] if hasattr(value, "ListFields") else value:
                yield from _parts(part, kind)


def _give_seeds(model: ModelProto) -> bool:
    from onnx import helper

    nodes = (node for node in (_parts(model, "NodeProto") if _seed else ()) if node.op_type in (*_RANDOM, "Dropout"))
    drawing = (node for node in nodes if node.op_type in _RANDOM or any(node.input[2:]))
    unseeded = [node for node in drawing if all(attribute.name != "seed" for attribute in node.attribute)]
    for number, node in enumerate(unseeded):
        seed = (zlib.crc32(b"%d" % _seed[0]) + number) % 2**24  # which a float32 holds
        node.attribute.append(helper.make_attribute("seed", float(seed) if node.op_type in _RANDOM else seed))
    return bool(unseeded)


def _place_data(model: ModelProto, options: SessionOptions, source: Path | None, folder: Path) -> None:
    from onnx import TensorProto, numpy_helper

    arrays, files = getattr(options, "_initializers", {}), getattr(options, "_files", {})
    graphs = list(_parts(model, "GraphProto"))
    for number, tensor in enumerate(tensor for graph in graphs for tensor in graph.initializer):
        if tensor.name in arrays:
            new = numpy_helper.from_array(arrays[tensor.name][0], tensor.name)
            if (new.data_type, new.dims) != (tensor.data_type, tensor.dims):
                raise TileweldError(
                    f"the options' initializer {tensor.name!r} differs from the model's in type or shape"
                )
            if len(new.raw_data) > 1024:  # so that the graph stays within protobuf's limit
                (folder / f"{number}.added").write_bytes(new.raw_data)
                new.ClearField("raw_data")
                new.external_data.add(key="added", value=f"{number}.added")
            tensor.CopyFrom(new)
    known = {tensor.name for graph in graphs for tensor in graph.initializer}
    for name in (name for name, (_, is_required) in arrays.items() if is_required and name not in known):
        raise TileweldError(f"the options have the initializer {name!r}, which the model does not")
    links: dict[str, str] = {}
    for tensor in _parts(model, "TensorProto"):
        for entry in tensor.external_data:
            if entry.key == "added":
                entry.key, tensor.data_location = "location", TensorProto.EXTERNAL
            elif entry.key == "location" and tensor.data_location == TensorProto.EXTERNAL:
                if entry.value not in links:
                    links[entry.value] = f"{len(links)}.data"
                    _link(entry.value, files, source, folder / links[entry.value])
                entry.value = links[entry.value]


def _link(location: str, files: dict[str, bytes], source: Path | None, path: Path) -> None:
    plain = PureWindowsPath(location)
    if (data := files.get(os.path.normpath(location))) is not None:
        path.write_bytes(data)
    elif source is None:
        raise TileweldError(f"the model has data in {location!r}; pass its path, or name the folder in {DATA_FOLDER!r}")
    elif plain.anchor or ".." in plain.parts or not os.path.isfile(source / location):
        raise TileweldError(f"the model has data in {location!r}, and there is no such file inside {source}")
    else:
        path.symlink_to(source / location)


def write_optimised(content: Path | bytes, options: SessionOptions) -> None:
    """ONNX Runtime's quantisers count on its constants being folded and its batch norms merged, so it does that.

    Its higher levels would only undo what tileweld fuses, or suit one CPU. Without it, the model is written as it is.
    """
    target = os.fspath(options.optimized_model_filepath)
    if isinstance(content, Path) and os.path.exists(target) and content.exists() and content.samefile(target):
        return
    if module := native():
        theirs = module.SessionOptions()
        theirs.optimized_model_filepath, theirs.intra_op_num_threads, theirs.log_severity_level = target, 1, 4
        level = min(int(options.graph_optimization_level), GraphOptimizationLevel.ORT_ENABLE_BASIC)
        theirs.graph_optimization_level = module.GraphOptimizationLevel(int(level))
        has_data = isinstance(content, Path) and bool(parse(content).external_files)
        # With no name of its own, the file would point at data that it does not lie beside.
        name = entry_of(options, _DATA_NAME) or (f"{os.path.basename(target)}.data" if has_data else "")
        for key, value in (_DATA_NAME, name), (_DATA_LEAST, entry_of(options, _DATA_LEAST)):
            if value:
                theirs.add_session_config_entry(key, value)
        with suppress(Exception):  # of its own classes, for an op that only tileweld has
            is_path = isinstance(content, Path)
            session = module.InferenceSession(theirs, str(content) if is_path else content, is_path, False)
            session.initialize_session(["CPUExecutionProvider"], [{}], {"ConstantSharing"})
            return
    _write_as_it_is(content, target, entry_of(options, _DATA_NAME))


def _write_as_it_is(content: Path | bytes, target: str, data_name: str) -> None:
    import onnx

    parsed, model = parse(content), _read(content)
    if model is None or target.lower().endswith(".ort"):
        raise TileweldError(
            f"tileweld cannot write {target}; it writes only an ONNX model, under a name such as m.onnx"
        )
    parsed.source.embed(model)
    location = data_name or (f"{os.path.basename(target)}.data" if parsed.external_files else None)
    try:
        if location:
            Path(target).with_name(location).unlink(missing_ok=True)  # onnx would append to it
        onnx.save(model, target, "protobuf", save_as_external_data=bool(location), location=location)
    except genuine(OSError, ValueError) as error:
        raise TileweldError(f"cannot write the optimized model {target}: {error}") from error
