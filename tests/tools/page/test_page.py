"""What `explain --html` writes. test_page_in_chromium.py has what a browser makes of it."""

import itertools
import json
import random
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from page_models import dense_layer, facts_of, image_block, never_running, with_control, with_fallback, write_page
from tiny_models import build, numbers, reshape_by_input, save

import tileweld
from tileweld.cli.main import main
from tileweld.schedule import pipeline
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.runtime.solutions import Finished, Wrote, hooked
from tileweld.tools.page.drawing import HEIGHT, WIDTH, arrange

CHIP = "--target", "Ascend910B1"


def step_with(facts, name):
    """The first that computes the op of this name."""
    return next(step for step in facts["steps"] if any(name == op[1] for op in step["ops"]))


def tensor_named(facts, name):
    return next(tensor for tensor in facts["tensors"] if tensor["name"] == name)


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    return facts_of(write_page(tmp_path_factory.mktemp("block"), image_block(), "--dim", "batch=3"))


def test_kernels_are_the_models_own(block):
    shown = [
        (step["name"], tuple(f"{op} {name!r}" for op, name, _ in step["ops"]), block["codes"][step["listings"][0][1]])
        for step in block["steps"]
    ]
    assert shown == [(k.name, k.ops, k.source) for k in tileweld.compile(image_block()).kernels]
    assert ["Relu", "stem/relu", ["skip"]] in step_with(block, "stem/relu")["ops"]


def test_every_wire_between_kernels_has_a_reason(block):
    (graph,) = block["graphs"]
    pairs = [(graph["boxes"][source][2], graph["boxes"][sink][2]) for source, sink, _ in graph["wires"]]
    between = [pair for pair in pairs if None not in pair]
    assert len(between) >= len(block["steps"]) - 1
    assert all(dict(block["steps"][sink]["borders"])[source] for source, sink in between)


def test_tensors_are_shown_as_they_are_stored(block):
    skip, image = tensor_named(block, "skip"), tensor_named(block, "image")
    assert (skip["shape"], skip["layout"], skip["bytes"]) == ([3, 8, 8, 16], "channels last", 3 * 16 * 8 * 8 * 4)
    assert (image["shape"], image["layout"], image["role"]) == ([3, 3, 16, 16], "row-major", "input")


def test_a_matmul_has_its_tiles_its_work_and_its_floor(block):
    step, (peak, bandwidth) = step_with(block, "head/matmul"), block["roof"]
    spent = step["spent"]
    assert {extent for tiling in step["tilings"] for _, extent, _ in tiling["tiles"]} <= {3, 32, 1024}
    assert (spent["work"], spent["launches"]) == (2 * 3 * 1024 * 32, 1)
    assert spent["total"] > 0
    assert spent["floor"] == max(spent["work"] / peak, spent["traffic"] / bandwidth)


def test_the_memory_plan_has_the_addresses_of_a_run(block):
    model, feeds = tileweld.compile(image_block()), {"image": numbers(3, 3, 16, 16)}
    latest, addresses = [], {}
    with hooked(model._dispatcher.first) as hooks:
        hooks.wrote = Wrote(lambda sizes, _, buffers, count: latest.append(set(buffers[:count])))
        hooks.finished = Finished(lambda kernel: latest and addresses.update({kernel: latest.pop()}))
        model.run(feeds)
        hooks.wrote, hooks.finished = Wrote(), Finished()
    ((arena,),) = (graph["arenas"] for graph in block["graphs"])
    offsets = {tensor: offset for tensor, offset, *_ in arena["blocks"] if tensor is not None}
    assert len(set(offsets.values())) > 1

    def fits(start):
        touched = ((kernel, block["steps"][kernel]["reads"] + block["steps"][kernel]["writes"]) for kernel in addresses)
        return all(start + offsets[x] in addresses[kernel] for kernel, used in touched for x in used if x in offsets)

    assert sum(map(fits, addresses[0])) == 1
    for a, b in itertools.combinations(arena["blocks"], 2):
        assert a[1] + a[2] <= b[1] or b[1] + b[2] <= a[1] or a[4] < b[3] or b[4] < a[3]
    assert max(offset + size for _, offset, size, *_ in arena["blocks"]) == arena["bytes"]


def test_a_warm_cache_and_a_saved_model_give_the_same_facts(tmp_path, capsys):
    def settled(facts):
        steps = [{**step, "spent": step["spent"]["work"]} for step in facts["steps"]]
        return steps, facts["tensors"], facts["graphs"], facts["codes"]

    model = dense_layer()
    model.doc_string = str(tmp_path)  # so that no other test has compiled it
    cold, warm = (facts_of(write_page(tmp_path, model)) for _ in range(2))
    tileweld.compile(model).save(tmp_path / "model.twm", isa=cold["target"].partition(",")[0])
    saved = facts_of(write_page(tmp_path, None, name="model.twm"))
    assert settled(cold) == settled(warm) == settled(saved)
    assert [facts["cached"] for facts in (cold, warm, saved)] == [False, True, True]
    assert cold["stages"] == warm["stages"]
    assert {"fuse", "compile C"} <= dict(cold["stages"]).keys() & {name for name, *_ in cold["spans"]}
    assert f"wrote {tmp_path / 'page.html'}: {len(cold['steps'])} kernel" in capsys.readouterr().out


def test_a_saved_model_whose_kernels_this_release_would_not_make_is_refused(tmp_path, monkeypatch):
    model = tileweld.compile(dense_layer())
    model.save(tmp_path / "model.twm", isa=model._dispatcher.first.isa.name)
    monkeypatch.setattr(
        pipeline, "plan_graph", lambda *arguments, fuse, trace: plan_graph(*arguments, fuse=False, trace=trace)
    )
    with pytest.raises(tileweld.TileweldError, match="pass the model that it was saved from"):
        write_page(tmp_path, None, name="model.twm")


def test_branches_loops_and_sizes_that_depend_on_data(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(5, 8, dtype=np.float32))
    facts = facts_of(write_page(tmp_path, with_control(), "--input", str(tmp_path / "x.npy")))
    step, never, always = (step_with(facts, name) for name in ("step", "never", "always"))
    assert step_with(facts, "loop")["children"] == [step["graph"]]
    assert step_with(facts, "branch")["children"] == [never["graph"], always["graph"]]
    assert (step["spent"]["launches"], always["spent"]["launches"], never["spent"]) == (3, 1, None)
    assert "did not run" in never["untimed"]
    assert tensor_named(facts, "roots")["shape"] == [2, 5]
    assert len(facts["graphs"][0]["arenas"]) == 2


def test_an_op_on_the_fallback_has_a_time_but_no_code(tmp_path):
    step = step_with(facts_of(write_page(tmp_path, with_fallback())), "shrink")
    assert (step["kind"], step["listings"], step["spent"]["launches"]) == ("fallback", [], 1)
    assert step["spent"]["floor"] is None


@pytest.mark.parametrize("flags", [(), CHIP])
def test_a_model_that_does_not_run_still_has_its_tiles_and_code(tmp_path, capsys, flags):
    facts = facts_of(write_page(tmp_path, never_running(), *flags))
    (step,) = facts["steps"]
    assert "out of range" in facts["untimed"]
    assert "warning: the page has no times" in capsys.readouterr().err
    assert step["tilings"] and step["listings"] and step["spent"] is None


def test_sizes_that_contradict_each_other_leave_no_tiles(tmp_path):
    model = build([node("Add", ["a", "b"], ["y"])], {"a": ["m"], "b": ["n"]}, {"y": ["m"]})
    facts = facts_of(write_page(tmp_path, model, "--dim", "m=3", "n=4"))
    assert facts["untimed"] and not facts["steps"][0]["tilings"]


def test_the_build_is_the_one_for_the_given_values(tmp_path):
    unknown = facts_of(write_page(tmp_path, reshape_by_input()))
    assert not unknown["steps"] and "give each with --input" in unknown["untimed"]
    np.save(tmp_path / "to.npy", np.array([2, 8]))
    facts = facts_of(write_page(tmp_path, reshape_by_input(), "--input", f"to={tmp_path / 'to.npy'}"))
    assert tensor_named(facts, "y")["shape"] == [2, 8]


def test_a_chips_page_agrees_with_its_export(tmp_path):
    facts = facts_of(write_page(tmp_path, dense_layer(), *CHIP))
    assert main(["export", str(tmp_path / "model.onnx"), *CHIP, "-o", str(tmp_path / "out")]) == 0
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert facts["simulated"] and "nothing here has run" in facts["notices"][0]
    assert {step["kind"] for step in plan["steps"]} == {"kernel"}
    for step, exported in zip(facts["steps"], plan["steps"], strict=True):
        assert step["name"] == exported["name"]
        files, code = plan["kernels"][exported["kernel"]], {title: facts["codes"][n] for title, n in step["listings"]}
        assert code["Ascend C"] == (tmp_path / "out" / files["device"]).read_text()
        assert (tmp_path / "out" / files["hivm"][0]).read_text() in code["HIVM"]
        assert step["spent"]["total"] > max(step["spent"]["pipes"].values()) > 0
        counts = [[-(-extent // size) for size, extent, _ in tiling["tiles"]] for tiling in step["tilings"]]
        assert counts == [phase["tiles"] for phase in exported["example"]["phases"]]
    assert step_with(facts, "matmul")["spent"]["pipes"]["AIC_MAC"] > 0
    alone = facts_of(write_page(tmp_path, None, *CHIP, name=f"out/{plan['steps'][0]['tbe']}"))
    assert [step["kind"] for step in alone["steps"]][:1] == [facts["steps"][0]["kind"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.onnx --html missing/page.html", "cannot write missing/page.html: No such file"),
        ("model.onnx --html .", "cannot write .: Is a directory"),
        ("model.onnx --html=", "the name of the page is empty"),
        ("model.onnx --html model.onnx", "model.onnx is not a page, and would be lost"),
        ("absent.onnx --html old.html", "absent.onnx"),
        ("model.onnx --html old.html --dim columns=3", "no dimension named 'columns'"),
        ("model.onnx --html old.html --input absent.npy", "cannot read input 'x'"),
    ],
)
def test_an_error_leaves_every_file_as_it_was(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    save(dense_layer(), tmp_path / "model.onnx")
    (tmp_path / "old.html").write_text("an earlier page")
    assert main(["explain", *line.split()]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "old.html"]
    assert (tmp_path / "old.html").read_text() == "an earlier page"
    assert onnx.load("model.onnx") == dense_layer()


@pytest.mark.parametrize("seed", range(40))
def test_no_box_covers_another_and_no_wire_passes_behind_one(seed):
    rng = random.Random(seed)
    count, reach = rng.randrange(1, 60), rng.choice([2, 5, 60])
    pairs = ((rng.randrange(max(box - reach, 0), box), box) for box in range(1, count) for _ in range(rng.randrange(4)))
    wires = list(dict.fromkeys(pairs))
    corners, lanes = arrange(count, wires)
    assert all(abs(a[0] - b[0]) > WIDTH or abs(a[1] - b[1]) > HEIGHT for a, b in itertools.combinations(corners, 2))
    users = defaultdict(set)
    for (source, sink), lane in zip(wires, lanes, strict=True):
        assert corners[source][1] + HEIGHT < corners[sink][1]
        for x, y in corners:
            if corners[source][1] < y < corners[sink][1]:
                assert lane is not None and not x <= lane <= x + WIDTH
                users[lane, y].add(source)
    assert all(len(sources) == 1 for sources in users.values())
