"""Chips, and the ways to name one as a target."""

import dataclasses
import pickle

import numpy as np
import pytest
import subgraphs
from sketch import Sketch

import tileweld
from tileweld import TileweldError, UnsupportedError
from tileweld.ascend import CHIPS, Chip, simulate
from tileweld.inspection import explain
from tileweld.model import dispatcher_of


def softmax():
    sketch = Sketch()
    return sketch, subgraphs.softmax(sketch)


@pytest.mark.parametrize(
    ("name", "arch", "cube", "vector", "ub_kib", "l1_kib", "l0c_kib", "l2_mib", "megahertz"),
    [
        ("Ascend910B1", 2201, 24, 48, 192, 512, 128, 192, 1850),
        ("Ascend910_9382", 2201, 24, 48, 192, 512, 128, 192, 1800),
        ("Ascend910_9372", 2201, 20, 40, 192, 512, 128, 192, 1800),
        ("Ascend910B4", 2201, 20, 40, 192, 512, 128, 96, 1500),
        ("Ascend910B4-1", 2201, 20, 40, 192, 512, 128, 168, 1500),
        ("Ascend310P3", 2002, 8, 7, 256, 1024, 256, 16, 1060),
        ("Ascend910A", 1001, 32, 0, 256, 1024, 256, 32, 1000),
        ("Ascend950PR_9599", 3510, 36, 72, 248, 512, 256, 128, 1800),
    ],
)
def test_published_figures(name, arch, cube, vector, ub_kib, l1_kib, l0c_kib, l2_mib, megahertz):
    sizes = (kib * 1024 for kib in (ub_kib, l1_kib, 64, 64, l0c_kib, l2_mib * 1024))
    assert Chip.named(name) == Chip(name, arch, cube, vector, *sizes, megahertz)
    assert len(CHIPS) == 17


@pytest.mark.parametrize("name", ["Ascend910B4", "Ascend310P3", "Ascend910A", "Ascend950PR_9599"])
def test_each_arch_simulates_and_says_whose_costs_it_uses(name):
    sketch, outputs = softmax()
    sizes = {"n": 150, "m": 3000}
    model = sketch.check(outputs, sizes, target=name)
    report = simulate(model, sketch.feeds(sizes))
    cores = {"Ascend910B4": 40, "Ascend310P3": 7, "Ascend910A": 32, "Ascend950PR_9599": 72}[name]
    assert cores // 3 < report.kernels[0].cores <= cores == report.chip.cores
    for text in str(report), explain(dispatcher_of(model), sketch.feeds({"n": 2, "m": 9})):
        assert ("arch 2201's cost table" in text) == (name != "Ascend910B4")
        assert "nothing here has run on an Ascend device" in text


def test_a_custom_chip_bounds_the_cores_and_the_buffer():
    chip = Chip.named("Ascend910B1", cores=3, ub_bytes=64 * 1024)
    sketch, outputs = softmax()
    sizes = {"n": 200, "m": 300}
    model = pickle.loads(pickle.dumps(sketch.check(outputs, sizes, target=chip)))
    report = simulate(model, sketch.feeds(sizes))
    assert (report.chip, report.kernels[0].cores) == (chip, 3)
    assert 0 < report.kernels[0].ub_bytes <= 64 * 1024
    assert "custom, 3 vector cores, 64 KiB" in str(report)


def test_a_chips_target_stands_for_the_chip():
    chip = Chip.named("Ascend910B3", cores=5)
    sketch, outputs = softmax()
    model = tileweld.compile(sketch.model(outputs), target=chip.target)
    assert simulate(model, sketch.feeds({"n": 1, "m": 2})).chip == chip
    with pytest.raises(UnsupportedError, match="belongs to no chip"):
        tileweld.compile(sketch.model(outputs), target=dataclasses.replace(chip.target, lanes=3))


def test_a_buffer_that_no_tile_fits_is_refused():
    sketch, outputs = softmax()
    with pytest.raises(UnsupportedError, match="does not fit the unified buffer"):
        sketch.check(outputs, {"n": 4, "m": 100}, target=Chip.named("Ascend910B1", ub_bytes=1024))


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"target": "ascend910b1"}, UnsupportedError, r"did you mean 'Ascend910B1'.*cpu, Ascend910B1"),
        ({"target": "Ascend910B"}, UnsupportedError, "'Ascend910B' is not supported"),
        ({"target": 910}, TileweldError, "target must be"),
        ({"target": "Ascend910B1", "isa": "avx2"}, TileweldError, "isa chooses a CPU's"),
        ({"target": "Ascend910B1", "tiling_algorithm": "Golden"}, TileweldError, "tiling_algorithm must be"),
        ({"tiling_algorithm": "HighPerf"}, TileweldError, "the CPU has only one"),
    ],
)
def test_bad_keywords(keywords, error, words):
    with pytest.raises(error, match=words):
        tileweld.compile(b"", **keywords)


@pytest.mark.parametrize(
    "keywords",
    [{"cores": 0}, {"cores": 2.0}, {"cores": True}, {"cores": 10**6}, {"ub_bytes": 1000}, {"ub_bytes": 2**40}],
)
def test_bad_custom_chips(keywords):
    with pytest.raises(TileweldError, match=next(iter(keywords))):
        Chip.named("Ascend910B1", **keywords)


def test_numpys_integers_make_the_same_chip():
    assert repr(Chip.named("Ascend910B1", cores=np.int32(48))) == repr(CHIPS["Ascend910B1"])
