"""The Autofuser, and graphs that come scheduled."""

import ctypes
import json
import logging
import os
import re
import subprocess
import threading

import numpy as np
import pytest
from ascir_sketch import CHIP, Impl, Sketch, feed, normal
from exported import COMPILER, DRIVER, poisoned
from numpy.testing import assert_allclose

import tileweld
from tileweld.ascend import (
    Autofuser,
    AutofuserOptions,
    CodeGen,
    Schedule,
    ascir,
    ascir_api,
    deserialize,
    duration_record,
    include_dirs,
    report_durations,
    set_platform,
)


@pytest.fixture(autouse=True)
def default_platform():
    yield
    set_platform("2201")


def build(folder, name, *sources):
    (folder / f"{name}.cpp").write_text("".join(sources))
    flags = [f"-I{path}" for path in (folder, *include_dirs(emulation=True))]
    command = [*COMPILER, "-fPIC", "-shared", *flags, f"{name}.cpp", "-o", f"{name}.so"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return ctypes.CDLL(str(folder / f"{name}.so"))


def launcher(folder, code):
    """Builds what `codegen` returns. The function that comes back runs it, and returns the tiling key."""
    header, host, kernel = code
    (folder / "autofuse_tiling_data.h").write_text(header)
    name = re.search(r"__global__ __aicore__ void (\w+)", kernel)[1]
    tiler, device = (
        build(folder, "host", host),
        build(folder, "device", kernel, f"#define KERNEL {name}\n", DRIVER.read_text()),
    )
    device.launch.restype = ctypes.c_char_p

    def launch(sizes, *arrays):
        tiling, workspace, blocks = poisoned(tiler.GetTilingDataSize()), ctypes.c_uint64(), ctypes.c_uint32()
        address = ctypes.c_void_p(tiling.ctypes.data)
        assert tiler.AutofuseTiling(*sizes, address, ctypes.byref(workspace), ctypes.byref(blocks), 4, 32768) == 0
        arrays = [*arrays, poisoned(workspace.value), tiling]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        lengths = (ctypes.c_int64 * len(arrays))(*(array.nbytes for array in arrays))
        assert device.launch(pointers, lengths, len(arrays), blocks) is None
        return device.tiling_key(address)

    return launch


def test_a_pyautofuse_script_gives_code_that_takes_sizes_and_tensors_in_the_graphs_order(tmp_path):
    graph = ascir.HintGraph("scaled_rows")
    unused, s1, s0 = (graph.create_size(name) for name in ("unused", "s1", "s0"))
    z0, z1 = graph.create_axis("z0", s0), graph.create_axis("z1", s1)

    def node(op, name, size=(s0, s1), strides=(s1, 1), **inputs):
        made = getattr(ascir.ops, op)(name)
        for slot, source in inputs.items():
            setattr(made, slot, source.y)
        made.attr.sched.axis = made.y.axis = [z0, z1]
        made.y.size, made.y.strides = list(size), list(strides)
        return made

    data = [ascir.ops.Data(f"x{index}", graph) for index in range(3)]
    for index, each in zip((2, 0, 1), data, strict=True):
        each.attr.ir_attr.index, each.y.dtype = index, ascir.dtypes.float32
    row = node("Load", "row", (ascir.SizeExpr(1), s1), (0, 1), x=data[1])
    product = node("Mul", "mul", x1=node("Load", "load", x=data[0]), x2=node("Broadcast", "spread", x=row))
    for index, (value, view) in enumerate(
        [(node("Sum", "sum", (s0, 1), (1, 0), x=product), ((s0, 1), (1, 0))), (product, ())]
    ):
        output = ascir.ops.Output(f"y{index}")
        output.x, output.attr.ir_attr.index = node("Store", f"store{index}", *view, x=value).y, 1 - index
    graph.infer_dtypes()
    fuser = Autofuser(AutofuserOptions(tiling_lib_path="", graph_type=1))
    result = fuser.schedule(graph)
    assert (result.get_name(), result.get_input_num(), result.get_output_num()) == ("scaled_rows", 3, 2)
    assert not result.is_cube_type() and unused.expression == "unused"
    code = fuser.codegen(result)
    assert code == fuser.autofuse_backend(deserialize("asc_graph", graph.serialize()))
    assert "void scaled_rows(" in code[2]
    launch = launcher(tmp_path, code)
    for rows, columns in (37, 100), (2, 9001):
        x, scale = normal(rows, columns), normal(1, columns, seed=1)
        scaled, sums = np.empty_like(x), np.empty(rows, np.float32)
        launch([5, columns, rows], scale, np.zeros(1, np.float32), x, scaled, sums)
        assert_allclose(scaled, x * scale)
        assert_allclose(sums, (x * scale).sum(1, dtype=float), atol=1e-3)


def biased(name="biased"):
    g = Sketch("s0", "s1", "s2", name=name)
    return g.out(g.Exp(g.Add(g.load(), g.Broadcast(g.load(size=[1, 1, g.sizes[2]])))))


def by_rows(key=-1):
    """z0 and z1 merge, and that is cut into tiles, and those into blocks."""
    impl = Impl(biased(), key)
    impl.split(impl.split(impl.merge(0, 1), align="4")[0], block=True)
    return impl.graph


def by_middle(key=-1, **inner):
    """z1 is cut into tiles, whose count merges with the whole of z0."""
    impl = Impl(biased(), key)
    impl.split(impl.merge(0, impl.split(1, **inner)[0], views=False), block=True)
    return impl.graph


def by_columns(key=-1):
    impl = Impl(biased(), key)
    impl.split(impl.merge(0, 1, impl.split(2, align="8")[0], views=False), block=True)
    return impl.graph


@pytest.mark.parametrize(
    ("graph", "extents", "loops"),
    [
        (by_rows(7), [60], [(4, False, False)]),
        (by_middle(7), [3, 20], [(1, True, False), (1, False, False)]),
        (by_middle(7, size=6), [3, 20], [(1, True, False), (6, True, False)]),
        (by_middle(7, allow_unaligned_tail=False), [3, 20], [(1, True, False), (1, False, True)]),
        (by_columns(7), [3, 20, 50], [(1, True, False), (1, True, False), (8, False, False)]),
    ],
)
def test_a_scheduled_graph_keeps_its_splits_and_its_key(graph, extents, loops):
    x, bias = normal(3, 20, 50), normal(1, 1, 50)
    for shapes in None, {"s0": 3, "s1": 20, "s2": 50}:
        model = tileweld.compile(graph, target=CHIP, shapes=shapes)
        assert_allclose(feed(model, x, bias)[0], np.exp(x + bias), rtol=1e-5)
    (schedule,) = model._dispatcher.first.program.plan.kernels[0].schedules
    phase = schedule.launches[0].tiled.phase
    assert [loop.extent for loop in phase.loops] == extents
    assert [(loop.align, loop.single, loop.divides) for loop in phase.loops] == loops
    result = Autofuser().schedule(graph)
    assert {case["tiling_case_id"] for case in json.loads(result.model_info())["model_info"]} == {7}
    assert re.findall(r"TILING_KEY_IS\((\d+)\)", Autofuser().codegen(result)[2]) == ["7"]


def test_a_scheduled_graph_runs_on_the_cpu():
    x, bias = normal(3, 20, 50), normal(1, 1, 50)
    assert_allclose(feed(tileweld.compile(by_middle(3, size=6)), x, bias)[0], np.exp(x + bias), rtol=1e-5)


def row_statistics(centred, columns):
    g = Sketch("s0", columns)
    x = g.load()
    total = g.Sum(x, size=[g.sizes[0], 1])
    impl = Impl(g.out(g.Sub(x, g.Broadcast(total)) if centred else total), 2)
    impl.split(impl.merge(0, impl.split(1, align="8")[0], views=False), block=True)
    return impl.graph


@pytest.mark.parametrize(("centred", "columns"), [(False, "s1"), (True, "s1"), (True, 5000)])
def test_a_split_of_a_reduced_axis_takes_a_second_phase(centred, columns):
    model, x = tileweld.compile(row_statistics(centred, columns), target=CHIP), normal(3, 5000)
    total = x.sum(1, keepdims=True, dtype=float)
    assert_allclose(feed(model, x)[0], x - total if centred else total, atol=1e-3)
    first, *others = model._dispatcher.first.program.plan.kernels[0].schedules[0].launches
    assert others and [loop.reduced for loop in first.tiled.phase.loops] == [False, True]


def test_a_list_of_graphs_is_one_kernels_cases(tmp_path):
    fuser = Autofuser(AutofuserOptions(tiling_algorithm="HighPerf"))
    assert re.findall(r"TILING_KEY_IS\((\d+)\)", fuser.autofuse_backend([by_rows(), biased()])[2]) == ["0", "1"]
    launch, keys = launcher(tmp_path, fuser.autofuse_backend([by_rows(11), by_columns(40)])), []
    for shape in (9, 30, 16), (1, 2, 20000):
        x, bias = normal(*shape), normal(1, 1, shape[2], seed=1)
        y = np.empty_like(x)
        keys.append(launch(shape, x, bias, y))
        assert_allclose(y, np.exp(x + bias), rtol=1e-5)
    assert keys == [11, 40]


def test_lists_that_are_no_cases_are_refused():
    g = Sketch("s0", "s1", "s2", name="other")
    for graphs, words in [
        ([], "empty"),
        ([by_rows(1), by_middle()], "has the tiling_key 1, and 'biased' has none"),
        ([by_rows(1), by_middle(1)], "tiling_key 1 is used twice"),
        ([by_rows(), g.out(g.load())], "compute different things"),
        ("text", "Give a HintGraph"),
    ]:
        with pytest.raises(TypeError, match=words) as caught:
            Autofuser().autofuse_backend(graphs)
        assert isinstance(caught.value, tileweld.TileweldError)


def test_the_platform_sets_the_cores_and_the_buffer():
    set_platform("3510", 7, 65536)
    assert re.search(r"Ascend950.*7 vector cores, 64 KiB", Autofuser().autofuse_backend(biased())[0])
    set_platform("no such", -1, 5)
    with pytest.raises(tileweld.TileweldError, match="no chip named 'no such'"):
        Autofuser().schedule(biased())
    with pytest.raises(TypeError):
        set_platform(2201, 48, 196608)
    with pytest.raises(tileweld.TileweldError, match="tiling_algorithm"):
        AutofuserOptions(tiling_algorithm="Golden")


def test_a_matmul_and_its_epilogue_are_one_kernel(tmp_path):
    g = Sketch(32, 48, 64)
    m, n, k = g.axes
    product = g.MatMul(g.load(axis=[m, k]), g.load(axis=[n, k]), axis=[m, n], transpose_x2=1)
    g.out(g.Abs(product, axis=[m, n]), axis=[m, n])
    set_platform("2201", 48, 32768)
    result = Autofuser().schedule(g.graph)
    assert result.is_cube_type() and result.get_cube_attributes()["transpose_x2"] == 1
    a, b = (np.random.default_rng(rows).standard_normal((rows, 64), np.float32) for rows in (32, 48))
    launcher(tmp_path, Autofuser().codegen(result))([], a, b, y := np.empty((32, 48), np.float32))
    np.testing.assert_allclose(y, abs(a @ b.T), atol=1e-5)


@pytest.mark.parametrize("name", ["int", "main", "static_cast", "a */ b", "", "图"])
def test_a_graphs_name_stays_a_harmless_word(name):
    assert re.search(r"void (autofuse_\w*|a_b)\(", Autofuser().autofuse_backend(biased(name))[2], re.ASCII)


def test_output_shapes_come_from_the_symbols_sources(tmp_path):
    codes = {
        "s0": "GetDimValueFromGraphInputData(1, 0);",
        "s1": "[&]() { auto *t = context->GetGraphInputTensor(0); return t->GetOriginShape().GetDim(1); }()",
        "s2": "[&]() { return context->GetGraphInputTensor(0)->GetOriginShape().GetDimNum(); }()",
        "s3": "[&]() { auto *t = GetGraphInputTensor(1); for (;;) sum += t->GetData<int64_t>()[i]; }()",
    }
    info, result = deserialize("symbol_source_info", json.dumps(codes)), Schedule().schedule(biased())
    shapes = '[["s0", "Ceiling((s1 / 4))", "(s2 * s3)", "Max(s0, 5)"]]'
    host, source = CodeGen().host_code_generator(result, info, shapes, "", "48")
    header, kernel = CodeGen().device_code_generator(result)
    assert (header, host, kernel) == Autofuser().codegen(result)

    def pointers(*arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    ranks, first, second, values, shape = map(np.int64, ([2, 1], [9, 13], [3], [1, 2, 4], [0] * 4))
    arguments = pointers(first, second), pointers(values, values), pointers(shape)
    build(tmp_path, "shape", source).AutofuseInferShape(ctypes.c_void_p(ranks.ctypes.data), *arguments)
    assert list(shape) == [3, 4, 14, 5]
    with pytest.raises(TypeError, match="key 's9'"):
        CodeGen().host_code_generator(result, info, [["s9"]])


def test_durations_are_reported_once(caplog):
    duration_record(["Schedule", "graph"], 1_700_000_000_000_000_000, 25)
    for labels, start in (["a"], -1), ([1], 0), ("a", 0):
        with pytest.raises(TypeError, match="duration param is invalid"):
            duration_record(labels, start, 1)
    with caplog.at_level(logging.INFO, "tileweld.ascend"):
        report_durations()
        report_durations()
    place = f"pid={os.getpid()},tid={threading.get_native_id()}"
    assert caplog.messages == [f"{place},start=1700000000000000000,duration=25ns,msg=Schedule,graph"]


def test_options_name_the_struct_and_a_folder_for_the_model(tmp_path):
    graph = ascir.HintGraph("row_copy")
    loops = [graph.create_axis("z0", graph.create_size("rows"))]
    x = ascir_api.Load(graph, ascir_api.Data(graph, dtype=ascir.dtypes.float32), axis=loops)
    ascir_api.Output(graph, ascir_api.Store(graph, x, axis=loops))
    options = AutofuserOptions(tiling_data_type_name="RowTiles", dump_debug_info=str(tmp_path / "dump"))
    header, *sources = Autofuser(options).autofuse_backend(graph)
    assert "struct RowTiles" in header and json.loads((tmp_path / "dump/model_info.json").read_text())["model_info"]
    (tmp_path / "autofuse_tiling_data.h").write_text(header)
    for name, source in zip(("host", "device"), sources, strict=True):
        build(tmp_path, name, source)
    with pytest.raises(tileweld.TileweldError, match="C\\+\\+ name"):
        AutofuserOptions(tiling_data_type_name="A; int b")
    with pytest.raises(tileweld.TileweldError, match="folder"):
        Autofuser(AutofuserOptions(dump_debug_info=str(tmp_path / "host.cpp"))).autofuse_backend(graph)
