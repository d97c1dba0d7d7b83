"""Exports of many kinds of op build with no warning, and give ONNX Runtime's numbers."""

import platform
import shlex

import numpy as np
import onnxruntime
import pytest
from c_exports import STRICT, Export, succeed
from onnx import helper, numpy_helper, parser
from programs import require

import tileweld
from tileweld.targets.cpu.contract.table import table
from tileweld.targets.cpu.export.names import private_symbols
from tileweld.targets.cpu.isa import ISAS
from tileweld.targets.cpu.runtime.toolchain import FLAGS

ODD = 'é */ #error "\\ ??/ %n%s $(shell exit 1) ${name} /* \\'

GRAPH = """
<ir_version: 10, opset_import: ["" : 21]>
wide (float[batch, 4, 6, 6] image, float[rows, 8] x, uint8[rows, 8] codes, bool flag, float16[rows] half)
  => (features, scores, best, places, found, product, chosen, last, stacked, halved) {
    convolved = Conv <pads = [1, 1, 1, 1]> (image, filters)
    features = Relu(convolved)
    logits = MatMul(x, matrix)
    scores = Softmax(logits)
    two = Constant <value = int64[1] {2}> ()
    best, places = TopK(x, two)
    signs = Relu(x)
    found = NonZero(signs)
    product = MatMulInteger(codes, bytes)
    chosen = If (flag) <then_branch = yes () => (a) { a = Neg(x) }, else_branch = no () => (b) { b = Abs(x) }>
    three = Constant <value = int64 {3}> ()
    last, stacked = Loop (three, , x) <body = turn (int64 i, bool on, float[rows, 8] sum) => (still, next, copy) {
        still = Identity(on)
        next = Add(sum, x)
        copy = Identity(sum)
    }>
    halved = Sqrt(half)
}
"""


def wide_model():
    """Its name for `x`, and for every node, is one that would break C or make if it were not kept as text."""
    model, random = parser.parse_model(GRAPH), np.random.default_rng(0)
    constants = {
        "filters": random.standard_normal((8, 4, 3, 3), np.float32),
        "matrix": random.standard_normal((8, 19), np.float32),
        "bytes": random.integers(-60, 60, (8, 5), np.int8),
    }
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    model.graph.input[1].name = ODD
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = ODD
    model.graph.node.insert(0, helper.make_node("Identity", [ODD], ["x"]))
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{number}\n{ODD}"
    return model


def feeds(batch, rows):
    random = np.random.default_rng([batch, rows])
    return {
        "image": random.standard_normal((batch, 4, 6, 6), np.float32),
        ODD: random.standard_normal((rows, 8), np.float32),
        "codes": random.integers(0, 256, (rows, 8), np.uint8),
        "flag": np.array(rows % 2 == 0),
        "half": random.random(rows).astype(np.float16),
    }


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return Export.of(wide_model(), tmp_path_factory.mktemp("wide"), "--name", "wide", "--dim", "rows=3")


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_each_compiler_builds_it_with_no_warning_and_it_matches_onnxruntime(export, cc):
    export.make(cc=cc)
    assert (b"clang version" in (export.folder / "build/libwide.a").read_bytes()) == (cc == "clang")
    session = onnxruntime.InferenceSession(wide_model().SerializeToString())
    for given in feeds(1, 1), feeds(3, 700):
        for got, want in zip(export.run(given, "--threads", 2), session.run(None, given), strict=True):
            np.testing.assert_allclose(got, want, 1e-3 if want.dtype == np.float16 else 1e-4, 1e-4, strict=True)
    assert export.run(feeds(0, 0))[1].shape == (0, 19)

    made_up = export.example({"image": feeds(2, 1)["image"]}, "--repeat", 2).stdout
    assert "input codes: uint8[3, 8], made up\n" in made_up and "2 runs: median" in made_up
    assert "output scores: float32[3, 19]\n" in export.example({}).stdout

    listed = succeed(require("nm"), "--extern-only", "--defined-only", export.folder / "build/libwide.a")
    symbols = [line.split()[1:] for line in listed.splitlines() if len(line.split()) == 3]
    assert ["T", "wide_run"] in symbols
    assert [name for kind, name in symbols if kind != "W" and not name.startswith("wide_")] == []


def test_kernels_are_headed_by_their_ops(export):
    heads = [path.read_text().partition("#include")[0] for path in (export.folder / "src").rglob("*.c")]
    for op in "Conv", "MatMul", "Softmax", "TopK", "NonZero", "MatMulInteger", "Sqrt":
        assert any(f"/*     {op} {op}" in head for head in heads), op


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")
def test_code_for_avx512_has_no_warning(tmp_path):
    folder = Export.of(wide_model(), tmp_path, "--isa", "avx512").folder
    sources = [*folder.glob("src/kernels/*.c"), *folder.glob("src/support/*.c"), folder / "src/graph.c"]
    flags = (*FLAGS, *ISAS["avx512"].flags, *shlex.split(STRICT), "-fsyntax-only", "-iquote", folder / "src/include")
    succeed(require("clang"), *flags, *sources)


def test_it_gives_the_bits_of_the_python_api_with_seeded_noise_and_sizes_from_data(tmp_path, monkeypatch):
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        noisy (float[rows] x, float[rows] y) => (noisy, sums) {
            noise = RandomNormalLike <seed = 5.0> (x)
            grown = Exp(x)
            noisy = Add(grown, noise)
            some = Unique(y)
            sums = Add(x, some)
        }
    """)
    monkeypatch.setenv("CC", require("gcc"))
    export = Export.of(model, tmp_path).make()
    x = np.linspace(-3, 3, 37, dtype=np.float32)
    noisy, sums = export.run({"x": x, "y": -x})
    np.testing.assert_array_equal(noisy, tileweld.compile(model).run({"x": x, "y": -x})[0], strict=True)
    np.testing.assert_array_equal(sums, x + np.sort(-x))
    # One distinct value broadcasts, which the Python API's first build would leave to a second.
    np.testing.assert_array_equal(export.run({"x": x, "y": np.ones_like(x)})[1], x + 1)


def test_every_matrix_routine_gets_the_prefix_of_the_export():
    rows = [op for isa in ISAS.values() for op in table(isa)]
    routines = {name for op in rows for name in (*op.routines, *[f"{op.routines[0]}_finished"] * op.finishes)}
    assert routines and routines <= set(private_symbols([]))
