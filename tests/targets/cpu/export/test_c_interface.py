"""The functions of an export, its example program, and what it finds out about the machine."""

import os
import platform
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from c_exports import STRICT, Export, succeed
from onnx import numpy_helper, parser
from programs import require

from tileweld.system import machine
from tileweld.targets.cpu.isa import ISAS, lacking

HERE = Path(__file__).parent
SANITIZERS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
LARGE = np.arange(150_000 * 4, dtype=np.float32).reshape(-1, 4)  # several pieces, each with its checksum


def model_of(text, **constants):
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def lookup(table):
    text = "g (int64[rows] tokens, float[count, 4] offset) => (y) { t = Gather(table, tokens) y = Add(t, offset) }"
    return model_of(text, table=table)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    twice = model_of("g (float[rows, 4] x) => (y) { y = Add(x, x) }")
    return [
        Export.of(model, tmp_path_factory.mktemp(name), "--name", name).make(flags=SANITIZERS)
        for name, model in (("lookup", lookup(LARGE[:10])), ("twice", twice))
    ]


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed")
    return Export.of(lookup(LARGE), folder, "--name", "encoder", "--fix", "offset=1,_").make()


@pytest.mark.parametrize(("compiler", "language"), [("gcc", "c -std=c99"), ("g++", "c++ -std=c++11")])
def test_two_models_in_one_program_under_the_sanitizers(pair, tmp_path, compiler, language):
    libraries = [next(export.folder.glob("build/*.a")) for export in pair]
    if compiler == "gcc":  # with every object of both, and not only those that the linker would pick
        libraries = ["-Wl,--whole-archive", *libraries, "-Wl,--no-whole-archive"]
    flags = shlex.split(f"{STRICT} -pedantic {SANITIZERS} -pthread -x {language}")
    includes = [f"-I{export.folder}" for export in pair]
    succeed(
        require(compiler), *flags, *includes, HERE / "api_driver.c", "-xnone", *libraries, "-o", tmp_path / "driver"
    )
    assert succeed(tmp_path / "driver", *(next(x.folder.glob("*.weights")) for x in pair), cwd=tmp_path) == "done\n"


def test_the_program_in_the_manual(pair, tmp_path):
    manual = (HERE.parents[3] / "docs/c-export.md").read_text()
    (tmp_path / "app.c").write_text(re.findall(r"```c\n(.*?)```", manual, re.DOTALL)[0].replace("encoder", "twice"))
    (tmp_path / "twice").symlink_to(pair[1].folder)
    succeed("gcc", *shlex.split(f"{STRICT} {SANITIZERS} app.c -I twice twice/build/libtwice.a -pthread"), cwd=tmp_path)
    assert succeed("./a.out", cwd=tmp_path) == "2\n"


def test_a_fixed_size_broadcasts(fixed):
    tokens, offset = np.array([149_999, 0, 70_000]), np.float32([[1, 2, 3, 4]])
    np.testing.assert_array_equal(fixed.run({"tokens": tokens, "offset": offset})[0], LARGE[tokens] + offset)


@pytest.mark.parametrize("place", [0, (1 << 20) - 1, 1 << 20, LARGE.nbytes - 1])
def test_damage_to_any_piece_of_the_weights_is_found(fixed, tmp_path, place):
    content = bytearray((fixed.folder / "encoder.weights").read_bytes())
    (tmp_path / "short").write_bytes(content[:place])
    content[place] ^= 4
    (tmp_path / "damaged").write_bytes(content)
    assert f"have {place} bytes instead of {len(content)}" in fixed.error({}, "--weights", tmp_path / "short")
    assert "fail their checksum" in fixed.error({}, "--weights", tmp_path / "damaged", "--threads", 2)


@pytest.mark.skipif(platform.machine() != "x86_64" or bool(lacking(["avx2"])), reason="needs code for AVX2")
def test_an_old_cpu_gets_an_error_and_no_illegal_instruction(fixed):
    assert "this CPU lacks avx2" in fixed.error({}, under=(require("qemu-x86_64"), "-cpu", "Nehalem"))


def test_the_example_refuses_bad_files_and_arguments(pair):
    export, x = pair[1], np.ones((3, 4), np.float32)
    assert "Fortran order" in export.error({"x": np.asfortranarray(x)})
    assert "little-endian" in export.error({"x": x.astype(">f4")})
    assert "input 'x' has dtype float64" in export.error({"x": x.astype(np.float64)})
    assert "usage:" in export.error({"z": x})
    assert "whole number" in export.error({}, "--repeat", "-1")
    whole = (export.folder / "given0.npy").read_bytes()
    for content in (
        b"",
        whole[:9],
        whole[:40],
        whole[:-1],
        whole.replace(b"(3, 4), }" + b" " * 30, b"(%s, 4), }" % (b"9" * 31)),
    ):
        (export.folder / "bad.npy").write_bytes(content)
        assert export.error({}, "x=bad.npy").startswith("example: bad.npy: ")


def test_it_sees_the_machine_as_the_python_api_does(fixed, tmp_path):
    source, cpu = fixed.folder / "src", f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}"
    flags = ("-include", source / "names.h", f"-I{source}/runtime", f"-I{source}/include", '-DTW_ROOT="."')
    sources = HERE / "machine_driver.c", source / "runtime/machine.c", source / "runtime/cgroups.c"
    succeed("gcc", *flags, *sources, "-o", tmp_path / "driver")

    def seen(files):
        root = tmp_path / f"root{len(list(tmp_path.iterdir()))}"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        return tuple(map(int, succeed(tmp_path / "driver", cwd=root).split()))

    extras = ("avx_vnni", "avx512_vnni", "avx512_bf16")
    features = sorted({*extras, *(feature for isa in ISAS.values() for feature in isa.features)})
    real = succeed(tmp_path / "driver", *features, cwd="/").split()
    assert tuple(map(int, real[:4])) == machine.describe(None)
    assert set(real[4:]) == set(features) - set(lacking(features))

    cores, groups = len(os.sched_getaffinity(0)), "proc/self/cgroup"
    assert seen({groups: "0::/a/b", "sys/fs/cgroup/a/cpu.max": "150000 100000"})[0] == 1
    assert seen({groups: "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}) == (cores, 32 << 10, 512 << 10, 8 << 20)
    first = {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": 25000, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000}
    assert seen({groups: "3:cpuset:/\n2:cpu,cpuacct:/docker/f00", **first})[0] == 1
    cache = {"level": 2, "type": "Unified", "size": "2048K", "shared_cpu_map": "00,000000ff"}
    cluster = {f"{cpu}/cache/index2/{name}": text for name, text in cache.items()}
    assert seen({**cluster, f"{cpu}/topology/thread_siblings": "11"})[2] == 512 << 10
    cache = {"level": 3, "type": "Unified", "size": "307200K", "shared_cpu_map": "0f"}
    assert seen({f"{cpu}/cache/index3/{name}": text for name, text in cache.items()})[3] == 48 << 20
