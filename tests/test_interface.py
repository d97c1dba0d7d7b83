"""`tileweld.compile` and the model that it returns: sources, keywords, variants, pickles and warm starts."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any

import fresh
import numpy as np
import pytest
from onnx.helper import make_node as node
from tiny_models import (
    PAIR,
    WEIGHTS,
    answer,
    build,
    check,
    control,
    external,
    feeds,
    numbers,
    reshape_by_input,
    save,
)

import tileweld
from tileweld import TileweldError, UnsupportedError

BROADCASTING = PAIR | {"offset": ["others", 8]}


def test_every_kind_of_source(tmp_path: Path) -> None:
    proto = control()
    path = save(proto, tmp_path / "model.onnx")
    for source in proto, path, str(path), path.read_bytes(), bytearray(path.read_bytes()):
        check(tileweld.compile(source), feeds())


def test_a_model_from_a_pipe() -> None:
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(control().SerializeToString())
        check(tileweld.compile(f"/dev/fd/{reader}"), feeds())


def test_a_model_describes_itself() -> None:
    model = tileweld.compile(control())
    described = [(info.name, info.dtype, info.shape) for info in (*model.inputs, *model.outputs)]
    assert described == [(name, np.float32, ("rows", 8)) for name in ("pixels", "offset", "result")]
    assert {op.split()[0] for kernel in model.kernels for op in kernel.ops} == {"Sub", "MatMul"}
    assert all(kernel.name and kernel.source for kernel in model.kernels)
    assert "pixels: float32[rows, 8]" in repr(model)

    again = tileweld.compile(control())
    assert again._dispatcher.first.cached
    assert (again.inputs, again.outputs, again.kernels) == (model.inputs, model.outputs, model.kernels)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"target": "gpu"}, UnsupportedError, "'gpu' is not supported"),
        ({"target": None}, TileweldError, "target must be"),
        ({"precision": "fast"}, TileweldError, "precision must be"),
        *(({"threads": value}, TileweldError, "threads must be") for value in (0, -1, 1.5, "2", True, 10**6)),
        ({"strict": "no"}, TileweldError, "strict must be True or False"),
        ({"fuse": None}, TileweldError, "fuse must be True or False"),
        ({"isa": "sse"}, TileweldError, "no instruction set named 'sse'"),
        ({"isa": ["avx2"]}, TileweldError, "isa must be"),
        ({"shapes": [1, 8]}, TileweldError, "shapes must be a dict"),
        ({"shapes": {"rows": -1}}, TileweldError, r"shapes\['rows'\] must be"),
        ({"shapes": {"rows": (1, 2.5)}}, TileweldError, r"shapes\['rows'\] must be"),
        ({"shapes": {"columns": 1}}, TileweldError, "columns"),
    ],
)
def test_bad_keywords(keywords: dict[str, Any], error: type[Exception], words: str) -> None:
    with pytest.raises(TileweldError, match=words) as raised:
        tileweld.compile(control(), **keywords)
    assert type(raised.value) is error


@pytest.mark.parametrize("source", [None, 3, ["model.onnx"], "", ".", "no/such/model.onnx", "a\0b", "x" * 5000, b""])
def test_bad_sources(source: Any) -> None:
    with pytest.raises(TileweldError):
        tileweld.compile(source)


def test_shapes_fix_and_bound_sizes() -> None:
    fixed = tileweld.compile(control(), shapes={"rows": np.int64(5)})
    assert fixed.inputs[0].shape == (5, 8)
    for model in fixed, tileweld.compile(control(), shapes={"rows": [2, 5]}):
        check(model, feeds(5))
        with pytest.raises(TileweldError, match=r"\b6\b"):
            model.run(feeds(6))


def test_new_sizes_need_no_compiler(monkeypatch: pytest.MonkeyPatch) -> None:
    model = tileweld.compile(control())
    monkeypatch.setenv("CC", "/no/such/compiler")
    for rows in 0, 1, 2, 1000:
        check(model, feeds(rows))


def test_a_symbol_that_turns_out_to_broadcast_gets_a_variant() -> None:
    model = tileweld.compile(control(BROADCASTING))
    for rows, others in [(5, 5), (5, 1), (9, 1), (1, 7), (1, 1), (4, 1), (0, 1), (3, 3)]:
        check(model, {"pixels": numbers(rows, 8), "offset": numbers(others, 8, seed=1)})
    assert len(model._dispatcher.variants) == 2
    with pytest.raises(TileweldError, match=r"\bSub\b"):
        model.run({"pixels": numbers(5, 8), "offset": numbers(3, 8)})


def test_a_variant_with_no_compiler_names_its_guard(monkeypatch: pytest.MonkeyPatch) -> None:
    model = tileweld.compile(control(BROADCASTING, weights=WEIGHTS + 1))
    monkeypatch.setenv("CC", "/no/such/compiler")
    with pytest.raises(TileweldError, match=r"one more build.*\bSub\b.*CC is set"):
        model.run({"pixels": numbers(5, 8), "offset": numbers(1, 8)})


def test_a_variant_is_never_built_from_a_changed_file(tmp_path: Path) -> None:
    path = save(control(BROADCASTING, weights=WEIGHTS + 2), tmp_path / "model.onnx")
    model = tileweld.compile(path)
    save(control(BROADCASTING), path)
    given = {"pixels": numbers(5, 8), "offset": numbers(1, 8)}
    check(model, given, answer(given, WEIGHTS + 2))


def test_a_shape_operand_defers_the_build(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tileweld.dispatch._MAX_VARIANTS", 2)
    model, x = tileweld.compile(reshape_by_input()), numbers(24)
    assert ([info.name for info in model.inputs], model.kernels) == (["x", "to"], ())
    to = np.zeros(2, np.int64)
    for to[:] in [(3, 8), (8, 3), (-1, 2), (3, 8)]:
        check(model, {"x": x, "to": to}, -x.reshape(to))
    assert model.kernels
    assert len(model._dispatcher.variants) == 2
    with pytest.raises(TileweldError, match="Reshape"):
        model.run({"x": x, "to": [5, 5]})
    with pytest.raises(TileweldError, match="'to'"):
        model.run({"x": x})


def test_external_data_is_part_of_a_models_identity(tmp_path: Path) -> None:
    folder = tmp_path / 'my "new" models' / "Zoë's 模型"
    path = save(external("poids é.bin"), folder / "modèle (1).onnx")
    for weights in WEIGHTS, -WEIGHTS, WEIGHTS:
        save(weights.tobytes(), folder / "poids é.bin")
        check(tileweld.compile(path), feeds(), answer(feeds(), weights))
    (folder / "poids é.bin").unlink()
    with pytest.raises(TileweldError, match="poids é"):
        tileweld.compile(path)


def test_snapshots_that_link_to_one_graph_keep_their_own_weights(tmp_path: Path) -> None:
    """The layout of the Hugging Face cache."""
    save(external(), tmp_path / "blobs/graph")
    for name, weights in {"old": WEIGHTS, "new": 2 * WEIGHTS}.items():
        save(weights.tobytes(), tmp_path / "blobs" / name)
        snapshot = tmp_path / "snapshots" / name
        snapshot.mkdir(parents=True)
        (snapshot / "model.onnx").symlink_to("../../blobs/graph")
        (snapshot / "weights.bin").symlink_to(f"../../blobs/{name}")
        check(tileweld.compile(snapshot / "model.onnx"), feeds(), answer(feeds(), weights))


def test_a_pickle_carries_its_model_to_an_empty_cache(tmp_path: Path) -> None:
    path = save(control(), tmp_path / "model.onnx")
    model = tileweld.compile(path, threads=3)
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    path.unlink()
    check(pickle.loads(pickle.dumps(model)), feeds())  # from the cache, now that the file has gone
    code = f"""
        import pickle, tiny_models
        model = pickle.load(open({str(tmp_path / "pickle")!r}, "rb"))
        tiny_models.check(model, tiny_models.feeds())
        assert model._dispatcher.first.machine.threads == 3
    """
    fresh.run(code, TILEWELD_CACHE_DIR=tmp_path / "cache")


def test_a_warm_start_imports_no_compiler_and_starts_no_process(tmp_path: Path) -> None:
    save(WEIGHTS.tobytes(), tmp_path / "weights.bin")
    paths = [str(save(external(), tmp_path / "plain.onnx")), str(save(reshape_by_input(), tmp_path / "deferred.onnx"))]
    code = f"""
        import sys
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print(event))
        plain, deferred = map(tileweld.compile, {paths!r})
        plain.run({{"pixels": [[1.0] * 8], "offset": [[0.0] * 8]}})
        deferred.run({{"x": [1.0] * 6, "to": [2, 3]}})
        heavy = "onnx", "ml_dtypes", "rich", "tileweld.frontends", "tileweld.passes", "tileweld.schedule.pipeline"
        heavy += "tileweld.targets.report", "tileweld.inspection", "tileweld.tools"
        print([name for name in heavy if name in sys.modules])
    """
    fresh.run(code)
    assert fresh.run(code) == "[]\n"


def test_unsupported_ops_are_listed_together() -> None:
    nodes = [node("Frobnicate", ["pixels"], ["t"]), node("Quuxify", ["t", "offset"], ["result"])]
    with pytest.raises(TileweldError, match=r"(?s)Frobnicate.*Quuxify"):
        tileweld.compile(build(nodes))
