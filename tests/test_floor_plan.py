"""Which part of the package may import which."""

import ast
import graphlib
from pathlib import Path

import tileweld

PACKAGE = Path(tileweld.__file__).parent
# A part imports only from earlier rows, and from itself.
FLOORS = [
    ["errors"],
    ["system"],
    ["ir"],
    ["options"],
    ["frontends"],
    ["passes"],
    ["schedule"],
    ["targets"],
    ["store"],
    ["dispatch"],
    ["stream"],
    ["model", "inspection"],
    ["api"],
    ["integrations", "backend", "ascend", "generation"],
    ["tools", "onnxruntime"],
    ["cli"],
    ["__main__", "__init__"],
]
FLOOR = {part: number for number, parts in enumerate(FLOORS) for part in parts}
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def imports(module, *, eager=False):
    """The modules that it imports anywhere; or with `eager`, while it is being imported."""
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    for node in tree.body if eager else ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for name in (each.name for each in node.names if each.name != "__version__"):
                candidates = (*base, name), (*base, name, "__init__"), base, (*base, "__init__")
                yield next(filter(MODULES.__contains__, candidates))


def pairs():
    return [(module, other) for module in MODULES for other in imports(module)]


def test_no_import_points_upward():
    assert [(a, b) for a, b in pairs() if a[0] != b[0] and FLOOR[b[0]] >= FLOOR[a[0]]] == []


def test_no_target_imports_another():
    between = [(a, b) for a, b in pairs() if a[0] == b[0] == "targets" and len(b) > 2 and a[1] != b[1]]
    assert {(a, b[2]) for a, b in between} == {(("targets", "backend"), "backend")}


def test_nothing_else_knows_one_machine():
    """So nothing else can ask which one it has. `tileweld.ascend` is that machine's own interface."""
    found = {(".".join(a), ".".join(b[1:])) for a, b in pairs() if b[0] == "targets" and len(b) > 2}
    assert {pair for pair in found if not pair[0].startswith(("targets.", "ascend."))} == {
        ("api", "ascend.chips"),  # the type of `target=`
        ("cli.shared", "ascend.chips"),  # --cores and --ub-bytes
        # PyTorch's CPU tensors go to the native call by their addresses.
        ("integrations.torch_arguments", "cpu.runtime.shim"),
        ("integrations.torch_calls", "cpu.runtime.build"),
        ("integrations.torch_calls", "cpu.runtime.shim"),
    }


def test_the_data_of_the_ir_needs_no_builder():
    assert [(a, b) for a, b in pairs() if len(a) == 2 and a[0] == "ir" and b[:2] == ("ir", "build")] == []


def test_no_modules_import_each_other_in_a_cycle():
    order = graphlib.TopologicalSorter({module: set(imports(module, eager=True)) for module in MODULES})
    assert len(list(order.static_order())) == len(MODULES)


def test_the_tests_mirror_the_package():
    tests = Path(__file__).parent
    folders = {path.parent.relative_to(tests) for path in tests.rglob("test_*.py")}
    assert [folder for folder in folders if not (PACKAGE / folder).is_dir()] == []
