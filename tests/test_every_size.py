"""One compile serves every valid size: in Python with few builds, and from a .twm file or C with no compiler."""

from __future__ import annotations

import itertools
import logging
import pickle
import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from c_exports import Export
from numpy.testing import assert_allclose

import tileweld
from tileweld.targets.cpu import isa as isas

pytestmark = pytest.mark.filterwarnings("ignore:tileweld is compiling inside a run")
HERE = isas.runnable()[0].name
LAST = "int64[1] s = {-1}, int64[1] e = {9223372036854775807}, int64[1] zero = {0}, int64[1] one = {1}"
GRAPHS = {
    "three operands": "(float[a,b] x, float[c,d] y, float[e] z) => (o) { t = Sub(x, y) u = Mul(t, z) o = Add(u, x) }",
    "a derived size": f"""(float[a] x, float[b] y) => (o) <{LAST}, int64[1] two = {{2}}> {{
        t = Slice(x, zero, e, zero, two) o = Sub(t, y) }}""",
    "another's last row": f"(float[a,2] x, float[b,2] y) => (o) <{LAST}> {{ t = Slice(x, s, e, zero) o = Div(y, t) }}",
    "two widths": """(float[a,b] g, float[c,2] x, float[2,3] y) => (o, p) { o = Mul(g, x) p = Mul(g, y) }""",
    "batches of products": "(float[a,2,3] x, float[b,3,c] y, float[d] z) => (o) { t = MatMul(x, y) o = Add(t, z) }",
    "a shape with zeros": """(float[a,b] x, float[c,d] y) => (o) { s = Shape(y) o = Reshape(x, s) }""",
    "a shape with -1": """(float[a,b] x, float[c] y) => (o) <int64[2] less = {2, 0}> {
        n = Shape(y) both = Concat<axis=0>(n, n) s = Sub(both, less) o = Reshape(x, s) }""",
    "a squeeze": "(float[a,b] x, float[c] y) => (o) { t = Squeeze(x) o = Add(t, y) }",
    "a squeeze if it is 1": f"""(float[2,a] x) => (o) <{LAST}> {{
        n = Shape<start=1>(x) is_one = Equal(n, one)
        o = If(is_one) <then_branch = t () => (y) {{ y = Squeeze(x, one) }}, else_branch = f () => (z) {{ z = Neg(x) }}>
    }}""",
}


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')


def oracle_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def cases(model, sizes=(0, 1, 2, 3)):
    """Feeds for every combination of the sizes, with ONNX Runtime's outputs, or None where it refuses them."""
    oracle, rng = oracle_of(model), np.random.default_rng(0)
    names = list(dict.fromkeys(size for x in oracle.get_inputs() for size in x.shape if isinstance(size, str)))
    for values in itertools.product(sizes, repeat=len(names)):
        size = dict(zip(names, values, strict=True))
        feeds = {x.name: rng.random([size.get(n, n) for n in x.shape], np.float32) + 1 for x in oracle.get_inputs()}
        try:
            yield feeds, oracle.run(None, feeds)
        except Exception:
            yield feeds, None


def compare(got, want):
    for a, b in zip(got, want, strict=True):
        assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)


def builds_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tileweld"]


@pytest.fixture
def lose_compiler(monkeypatch, tmp_path):
    def lose():
        monkeypatch.setenv("CC", "/no/such/compiler")
        monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "empty cache"))

    return lose


@pytest.mark.parametrize("name", GRAPHS)
def test_a_saved_model_serves_every_size_with_no_compiler(name, tmp_path, lose_compiler):
    model = parsed(GRAPHS[name])
    tileweld.compile(model).save(tmp_path / "model.twm", isa=HERE)
    lose_compiler()
    loaded, valid = tileweld.load(tmp_path / "model.twm"), 0
    for feeds, want in cases(model):
        if want is not None:
            compare(loaded.run(feeds), want)
            valid += 1
        elif all(x.size for x in feeds.values()):  # ONNX Runtime refuses some valid empty tensors
            with pytest.raises(tileweld.TileweldError):
                loaded.run(feeds)
    assert valid >= 4


@pytest.mark.parametrize("name", ["a derived size", "a squeeze"])
def test_an_export_to_c_serves_every_size(name, tmp_path):
    model = parsed(GRAPHS[name])
    export = Export.of(model, tmp_path).make()
    for feeds, want in cases(model, (1, 2, 3)):
        if want is None:
            assert "broadcast" in export.error(feeds)
        else:
            compare(export.run(feeds), want)


def test_the_last_row_broadcasts_with_no_second_build():
    model = parsed(f"""(float[h,w] y) => (z, v) <{LAST}> {{
        row = Slice(y, s, e, zero) z = Div(y, row) column = Slice(y, s, e, one) v = Div(y, column) }}""")
    compiled = tileweld.compile(model)
    assert not any(fault.guess for fault in compiled._dispatcher.first.faults)
    for feeds, want in cases(model, (0, 1, 2, 19)):
        compare(compiled.run(feeds), want)


def test_no_variant_is_keyed_by_a_size_other_than_1():
    model = parsed(f"""(float[a] x, float[b] y, float[c] z) => (o) <{LAST}> {{
        n = Shape(y) t = Slice(x, n, e, zero) o = Sub(z, t) }}""")
    compiled, oracle = tileweld.compile(model), oracle_of(model)
    for a in range(2, 9):
        feeds = {name: np.arange(n, dtype=np.float32) for name, n in zip("xyz", (a, a - 1, a + 3), strict=True)}
        compare(compiled.run(feeds), oracle.run(None, feeds))
    assert len(compiled._dispatcher.variants) == 1


def test_builds_share_their_weights(tmp_path):
    model = parsed("(float[a,256] x, float[b,256] y) => (o) { t = Add(x, y) o = MatMul(t, w) }")
    w = np.random.default_rng(0).random((256, 512), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    compiled, x = tileweld.compile(model), w.T[:3].copy()
    compiled.save(tmp_path / "model.twm", isa=HERE)
    assert (tmp_path / "model.twm").stat().st_size < 2.5 * w.nbytes + 200_000
    loaded = tileweld.load(tmp_path / "model.twm")
    compare(loaded.run({"x": x, "y": x[:1]}), [(x + x[:1]) @ w])
    assert len(loaded._dispatcher.variants) == 1
    assert sum(weight.nbytes for weight in loaded._dispatcher.weights.values()) < 1.1 * w.nbytes
    assert next(Export.of(model, tmp_path).folder.glob("*.weights")).stat().st_size < 1.1 * w.nbytes


def test_each_build_is_logged_and_the_first_inside_a_run_warns(caplog):
    caplog.set_level(logging.INFO, "tileweld")
    model = parsed("(float[a] x, float[b] y) => (o) { t = Sub(x, y) o = Cos(t) }")
    compiled, x = tileweld.compile(model), np.ones(3, np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for feeds in {"x": x, "y": x[:1]}, {"x": x[:1], "y": x}, {"x": x, "y": x[:1]}:
            compiled.run(feeds)
    assert ["Sub 't': sizes 3 and 1" in str(each.message) for each in caught] == [True]
    first, second, third = builds_in(caplog)
    assert ("not in the cache" in first, "sizes 3 and 1" in second, "sizes 1 and 3" in third) == (True, True, True)
    tileweld.compile(model).run(feeds)
    assert len(builds_in(caplog)) == 3


@pytest.mark.parametrize("fate", ["deleted", "overwritten"])
@pytest.mark.parametrize("external", [None, "copied", "kept open"])
def test_a_model_outlives_its_files(fate, external, tmp_path, monkeypatch):
    if external == "kept open":
        monkeypatch.setattr("tileweld.store.held._WORTH_A_DESCRIPTOR", 0)
    w = np.full(600, len(f"{fate} {external}"), np.float32)
    model = parsed("(float[a,600] x, float[b,600] y) => (o) { t = Add(x, y) o = Mul(t, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=bool(external), location="w.bin")
    compiled, session = tileweld.compile(path), tileweld.InferenceSession(path)
    for file in list(tmp_path.iterdir()):
        if fate == "deleted" or (external, file.name) == ("kept open", "w.bin"):
            file.unlink()
        if fate == "overwritten":
            file.write_bytes(b"another model")
    x = np.ones((3, 600), np.float32)
    compare(compiled.run({"x": x, "y": x[:1]}), [2 * x * w])
    compare(session.run(None, {"x": x[:1], "y": x}), [2 * x * w])
    if not external:
        compare(pickle.loads(pickle.dumps(compiled)).run({"x": x, "y": x}), [2 * x * w])


@pytest.mark.parametrize(
    "text",
    [
        "(float n) => (o) { o = Neg(n) }",
        "(float n) => (o) <float zero = {0}, float one = {1}> { o = Range(zero, n, one) }",
        "(float n) => (o) { o = Shape(n) }",
    ],
)
def test_a_session_keeps_the_shape_that_a_scalar_is_fed_with(text):
    model = parsed(text)
    session, oracle = tileweld.InferenceSession(model.SerializeToString()), oracle_of(model)
    for n in np.array([3], np.float32), np.array(4, np.float32), [2.0]:
        compare(session.run(None, {"n": n}), oracle.run(None, {"n": n}))
