"""The page of `explain --html`, as a reader uses it. No test may leave a message on the console."""

import re

import pytest
from browser import chromium, settle, show
from onnx.helper import make_node as node
from page_models import (
    ODD_NAMES,
    deep,
    dense_layer,
    facts_of,
    image_block,
    mixed,
    never_running,
    oddly_named,
    with_control,
    write_page,
)
from programs import require
from selenium.webdriver import ActionChains, Keys
from tiny_models import build, reshape_by_input

from tileweld.frontends.onnx import load, to_graph
from tileweld.ir.trace import Trace
from tileweld.schedule.memory import plan_slots
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import choose
from tileweld.targets.report import KnownSizes, Spent
from tileweld.tools.page.document import render
from tileweld.tools.page.facts import Page
from tileweld.tools.page.outline import Outline

VIEWS = "roofline", "memory", "stages", "graph"
CHIP = "--target", "Ascend910B1"


class Reader:
    def __init__(self, session):
        self.session = session

    def open(self, page, **window):
        show(self.session, page, **window)

    def find(self, selector):
        return self.session.find_element("css selector", selector)

    def texts(self, selector):
        return self.ask("[...document.querySelectorAll(arguments[0])].map((x) => x.textContent)", selector)

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def ask(self, expression, *arguments):
        return self.session.execute_script(f"return {expression}", *arguments)

    def click(self, selector):
        ActionChains(self.session, duration=0).click(self.find(selector)).perform()
        settle(self.session)

    def press(self, *keys):
        ActionChains(self.session, duration=0).send_keys(*keys).perform()
        settle(self.session)

    def visit_views(self):
        """Gives the text of each."""
        texts = {}
        for view in VIEWS:
            self.click(f"#tab-{view}")
            texts[view] = self.text(f"#{view}")
        assert not re.search(r"NaN|undefined|null|Infinity|\[object", self.text("header") + self.text("main"))
        return texts

    @property
    def selected(self):
        return self.text("#details h2")


@pytest.fixture(scope="module")
def session():
    with chromium(require("chromium"), require("chromedriver")) as session:
        yield session


@pytest.fixture
def reader(session):
    yield Reader(session)
    assert session.get_log("browser") == []


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    return write_page(tmp_path_factory.mktemp("block"), image_block())


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    return write_page(tmp_path_factory.mktemp("mix"), mixed())


def name_with(facts, op):
    return next(step["name"] for step in facts["steps"] if any(op == name for _, name, _ in step["ops"]))


def test_a_click_on_a_box_shows_all_about_its_kernel(reader, block):
    facts = facts_of(block)
    number, step = next((n, x) for n, x in enumerate(facts["steps"]) if x["name"] == name_with(facts, "block/conv"))
    reader.open(block)
    reader.click("#zoom-fit")
    assert reader.texts("#drawing .box .name") == [step["name"] for step in facts["steps"]]
    reader.click(f"#drawing [data-name={step['name']}]")
    assert reader.selected == reader.text(".row[aria-selected=true] b") == step["name"]
    assert reader.texts("#ops li b") == [op for op, *_ in step["ops"]]
    assert reader.texts("#time .bars span") == ["measured", "floor"]
    assert step["borders"][0][1] in reader.text("#borders")
    assert "channels last" in reader.text("#layouts")
    assert reader.texts("#tiles .axis b") == [f"{tile[0]:,}" for each in step["tilings"] for tile in each["tiles"]]
    reader.find("#code .bar > button").click()
    assert reader.texts("#reader .code div") == facts["codes"][step["listings"][0][1]].rstrip().split("\n")
    reader.press(Keys.ESCAPE)
    reader.find("#borders .link").click()
    assert reader.selected == facts["steps"][step["borders"][0][0]]["name"] != facts["steps"][number]["name"]


def test_the_list_sorts_and_the_search_finds_kernels_ops_and_tensors(reader, block):
    facts = facts_of(block)
    reader.open(block)
    reader.click("#columns button:nth-child(2)")
    by_time = sorted(facts["steps"], key=lambda step: -step["spent"]["total"])
    assert reader.texts(".row b") == [step["name"] for step in by_time]
    last = facts["steps"][-1]["name"]
    for words in last, "SOFTMAX", "probabilities", "softmax head/":
        reader.click("#title")
        reader.press("/", words, Keys.ENTER)
        assert reader.texts(".row b") == reader.texts(".box:not(.dimmed) .name") == [reader.selected] == [last]
    reader.press("?", Keys.ENTER)
    assert reader.text("#rows") == "No kernel matches."


def test_the_graph_follows_keys_and_the_pointer(reader, block):
    names = [step["name"] for step in facts_of(block)["steps"]]
    reader.open(block, fragment=f"#{names[-1]}")
    reader.find("#drawing").send_keys(Keys.UP, Keys.UP, Keys.DOWN)
    assert reader.selected == names[-2]
    before = reader.find(".box.selected").rect
    drag = ActionChains(reader.session, duration=0)
    drag.drag_and_drop_by_offset(reader.find(f"[data-name={names[-1]}]"), 40, -30).perform()
    settle(reader.session)
    after = reader.find(".box.selected").rect
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((40, -30), abs=1)
    assert reader.selected == names[-2]
    reader.press("-")
    assert reader.find(".box.selected").rect["width"] < 0.8 * after["width"]
    reader.find("#list").send_keys(Keys.HOME, Keys.DOWN, "3")
    assert reader.selected == names[1] and reader.find("#memory").is_displayed()


def test_the_plots_select_the_kernel_under_the_pointer(reader, block):
    facts = facts_of(block)
    product, last = name_with(facts, "head/matmul"), facts["steps"][-1]["name"]
    reader.open(block, fragment=f"#{product}")
    texts = reader.visit_views()
    assert "GFLOP/s in float32" in texts["roofline"] and all(name in texts["stages"] for name, _ in facts["stages"])
    blocks = facts["graphs"][0]["arenas"][0]["blocks"]
    live = [sum(size for _, _, size, a, b in blocks if a <= n <= b) for n in range(len(facts["steps"]))]
    assert reader.texts("#peak b")[1] == f"{max(live) / 1000:.3g} kB"
    assert reader.text("#peak .link") == facts["steps"][live.index(max(live))]["name"]

    reader.click("#tab-roofline")
    dot = reader.find("#roofline .ring").rect
    reader.find("#list").send_keys(Keys.END)
    assert reader.selected == last
    pointer = ActionChains(reader.session, duration=0)
    pointer.w3c_actions.pointer_action.move_to_location(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    pointer.click().perform()
    assert reader.selected == product


def test_it_fits_a_narrow_window_and_has_two_themes(reader, block):
    def lightness():
        return reader.ask("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    reader.open(block, width=380, theme="dark")
    for view in VIEWS:
        reader.click(f"#tab-{view}")
        assert reader.ask("document.documentElement.scrollWidth") <= 380
    assert lightness() < 50
    reader.click("#theme")
    assert lightness() > 200


def test_its_policy_lets_it_load_and_parse_nothing(reader, block, tmp_path):
    assert not re.search(r"https?:|\b(src|href)=|@import|url\(", block.read_text())
    (tmp_path / "dot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')
    reader.open(block)
    load = (
        "Object.assign(new Image(), {onload: () => arguments[1](1), onerror: () => arguments[1](0), src: arguments[0]})"
    )
    assert reader.session.execute_async_script(load, (tmp_path / "dot.svg").as_uri()) == 0
    assert reader.ask("(() => { try { document.body.innerHTML = '<b></b>' } catch (e) { return e.name } })()")
    assert "Content Security Policy" in str(reader.session.get_log("browser"))


@pytest.mark.parametrize("flags", [(), CHIP])
def test_names_stay_text(reader, tmp_path, flags):
    page = write_page(tmp_path, oddly_named(), *flags, name="<b>&\"'.onnx")
    assert page.read_text().count("<script") == page.read_text().count("</script") == 2
    reader.open(page)
    reader.visit_views()
    reader.press("/", "onerror=", Keys.ENTER)
    shown = [name for name in ODD_NAMES[1:] if name.isprintable()] + [r"line\u2028paragraph\u2029\u000a\u0000\u202eend"]
    assert sorted(reader.texts("#ops li code")) == sorted(f"op {name}" for name in shown)
    assert ODD_NAMES[0] in reader.text("#layouts") and ODD_NAMES[0] in reader.text("#subtitle")
    assert reader.session.title == "<b>&\"'.onnx · tileweld explain"
    assert (len(reader.texts("script")), reader.texts("img")) == (2, [])


def test_a_chips_cycles_are_labelled_as_a_models(reader, tmp_path):
    page = write_page(tmp_path, dense_layer(), *CHIP)
    reader.open(page)
    assert "Nothing here is measured" in reader.visit_views()["roofline"]
    assert "nothing here has run on an Ascend device" in reader.text("#notices")
    assert "not measured" in reader.text("#time h3")
    assert {"in all", "AIV_MTE2", "AIV_MTE3", "AIV_VEC"} <= set(reader.texts("#time .bars span"))
    reader.find("#code .buttons button:nth-child(2)").click()
    assert "hivm." in reader.text("#code pre")
    for step in facts_of(page)["steps"]:
        reader.open(page, fragment=f"#{step['name']}")
        for pipe in reader.texts("#time .bars span")[1:]:
            assert re.search(rf"{pipe} (loads|stores|runs|moves|multiplies) ", reader.text("#time .remark"))
    reader.open(page, fragment=f"#{name_with(facts_of(page), 'matmul')}")
    assert "packed in panels" in reader.text("#layouts") and "L0C" in reader.text("#tiles")


def test_the_address_follows_the_selection(reader, mix):
    scan, step, shrink = (name_with(facts_of(mix), name) for name in ("sum", "step", "shrink"))
    reader.open(mix, fragment=f"#{scan}")
    reader.press("/", "shrink", Keys.ENTER, Keys.ESCAPE, "3")
    assert reader.ask("location.hash") == f"#{shrink}?memory"
    reader.session.refresh()
    assert reader.selected == shrink and reader.find("#memory").is_displayed()
    for _ in range(2):
        reader.session.back()
        settle(reader.session)
    assert reader.selected == scan and reader.find("#graph").is_displayed()
    reader.open(mix, fragment="#step")
    assert reader.selected == reader.text(".box.selected .name") == step and not reader.text("#unknown")
    reader.open(mix, fragment="#k99%20<b>")
    assert reader.text("#unknown") == "No kernel, op or tensor is named “k99 <b>”."
    reader.open(mix, fragment="#idle")
    assert reader.text("#unknown").startswith("Identity idle was removed")


def test_every_dependency_has_a_wire_and_a_reason_with_names(reader, mix):
    facts, nodes = facts_of(mix), mixed().graph.node
    graph, steps = facts["graphs"][0], facts["steps"]
    wires = {(graph["boxes"][source][2], graph["boxes"][sink][2]) for source, sink, _ in graph["wires"]}
    homes = {x.name: {n for n, step in enumerate(steps) if any(op[1] == x.name for op in step["ops"])} for x in nodes}
    assert len(homes["append"]) == 2 and not homes.pop("idle")
    makers = {x.output[0]: homes.get(x.name, homes["sum"]) for x in nodes}
    for x in nodes:
        for operand in makers.keys() & x.input if x.name in homes else ():
            assert all(a in homes[x.name] or any((a, b) in wires for b in homes[x.name]) for a in makers[operand])
    for step in steps:
        assert all(steps[other]["name"] in why or step["name"] in why for other, why in step["borders"])
    first, second = (steps[n]["name"] for n in sorted(homes["append"]))
    reader.open(mix, fragment=f"#{second}")
    assert f"Starts after {first}{first} and {second} " in reader.text("#borders")
    assert reader.texts("#ops .parts") == [f"Its other parts are in {first}"]


def test_an_exact_name_wins_the_search(reader, mix):
    facts = facts_of(mix)
    reader.open(mix)
    for words, op in ("shrink", "shrink"), ("weigh", "weigh"), ("key_weights", "project"), ("sums", "sum"):
        reader.press("/", words, Keys.ENTER)
        assert reader.selected == reader.texts(".row b")[0] == name_with(facts, op)
        assert len(reader.texts(".row b")) > 1 or words in reader.text("#layouts")
        reader.press(Keys.ESCAPE)
    reader.press("/", "idle")
    assert reader.text("#removed").startswith("Identity idle was removed")


def test_the_peak_lists_its_tensors_and_a_name_stays_in_sight(reader, mix):
    facts = facts_of(mix)
    reader.open(mix, height=500, fragment=f"#{name_with(facts, 'score')}?memory")
    peak = [step["name"] for step in facts["steps"]].index(reader.text("#peak .link"))
    blocks = [block for arena in facts["graphs"][0]["arenas"] for block in arena["blocks"]]
    alive = [facts["tensors"][x]["name"] for x, _, _, first, last in blocks if x is not None and first <= peak <= last]
    assert "scores" in alive and set(reader.texts("#alive code")) - {"workspace and scratch"} == set(alive)
    top = reader.find("#details h2").rect["y"]
    assert reader.ask("(details.scrollTop = 1e6, details.scrollTop)") > 100
    assert reader.find("#details h2").rect["y"] == pytest.approx(top, abs=2)


@pytest.mark.parametrize("clicked", ["#title", "#theme", "#tab-graph", "#zoom-fit", "#details h2", "#columns button"])
def test_the_keys_work_after_any_click(reader, mix, clicked):
    scan, cast = (name_with(facts_of(mix), name) for name in ("sum", "shrink_out"))
    reader.open(mix, fragment=f"#{scan}")
    reader.click(clicked)
    reader.press(Keys.DOWN if clicked == "#columns button" else Keys.UP)  # that click reverses the list
    assert reader.selected == cast
    reader.press("2")
    assert reader.find("#roofline").is_displayed()
    reader.press("/", "weigh", Keys.ENTER)
    assert reader.selected == name_with(facts_of(mix), "weigh")


def test_a_loops_body_opens_and_leads_back(reader, tmp_path):
    page = write_page(tmp_path, with_control())
    loop, step = (name_with(facts_of(page), name) for name in ("loop", "step"))
    reader.open(page, fragment=f"#{loop}")
    reader.click("#details > .buttons button")
    assert reader.texts("#drawing .box .name") == [step]
    assert "over 3 launches" in reader.text("#time")
    reader.visit_views()
    reader.click("#details > .remark .link")
    assert reader.text(".box.selected .name") == loop
    assert "2 arenas" in reader.visit_views()["memory"]


@pytest.mark.parametrize(
    ("model", "notice"),
    [
        (never_running(), "There are no times: Gather 'look_up'"),
        (reshape_by_input(), "There are no kernels: the model's sizes depend on the values of 'to'"),
        (build([node("Neg", ["x"], ["y"])], {"x": [0, 8]}, {"y": [0, 8]}), ""),
    ],
    ids=["no run", "no build", "no elements"],
)
def test_it_says_what_is_missing(reader, tmp_path, model, notice):
    reader.open(write_page(tmp_path, model))
    assert reader.text("#notices").startswith(notice)
    assert "There is no roofline" in reader.visit_views()["roofline"]


def test_an_op_is_found_among_6000(reader, tmp_path):
    page = write_page(tmp_path, deep(1000))
    facts = facts_of(page)
    assert len({name for step in facts["steps"] for _, name, _ in step["ops"]}) == 6000
    assert len(facts["codes"]) < len(facts["steps"])
    reader.open(page)
    reader.press("/", "layer777/gate_out", Keys.ENTER)
    assert reader.selected == name_with(facts, "layer777/gate")
    assert "layer777/gate" in reader.texts("#ops li code")
    assert len(reader.texts("body *")) < 3000


def test_6000_kernels_take_few_elements(reader, tmp_path):
    """The plan is a real one. Its C would take long to build, so the times are made up."""
    graph = to_graph(load(deep(1000).SerializeToString()), shapes=None, named=True)
    plan = plan_graph(graph, cpu_target(choose(None)), fuse=False, trace=Trace())
    page = Page("deep", "0", [], roof=(1e11, 1e10))
    outline = Outline(page, plan, [f"k{number}" for number in range(6000)], graph, KnownSizes())
    outline.add_arena(plan, plan_slots(plan.steps, plan.lowered.outputs, ()), int, {})
    for number, step in enumerate(page.steps):
        step.spent = Spent(1e-6 * (1 + number * 7 % 6000), 1e-6, number % 2 * 1e4, 1e3 + number, 1)
    (tmp_path / "page.html").write_text(render(page), encoding="utf-8")

    reader.open(tmp_path / "page.html")
    assert reader.selected == max(page.steps, key=lambda step: step.spent.total).name
    reader.click("#zoom-fit")
    reader.visit_views()
    assert len(reader.texts("body *")) < 1000
    reader.press("/", "layer777/gate_out", Keys.ENTER, Keys.ENTER)
    assert reader.text("#found") == "2 of 6,000"  # its writer and its reader
    assert reader.texts("#ops li code") == ["layer777/mask"]
    assert reader.text(".box.selected .name") == reader.selected
    reader.find("#drawing").send_keys(Keys.DOWN)
    assert reader.texts("#ops li code") == ["layer777/norm"]
    assert len(reader.texts("body *")) < 1000
