"""What a new user does first: installing the wheel, and running the demo."""

from __future__ import annotations

import importlib.metadata
import subprocess
import sys
import venv
from collections.abc import Iterable
from pathlib import Path

import fresh
import numpy as np
from packaging.requirements import Requirement
from tiny_models import answer, control, feeds, save

CHECKOUT = Path(__file__).parents[1]


def run(*command: object, cwd: Path = CHECKOUT, **changes: object) -> str:
    env = fresh.environment(**changes)
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def link_requirements(requirements: Iterable[str], site: Path) -> None:
    """Lends an environment these packages and what they need, and nothing else, with no download."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            package = importlib.metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(package.locate_file(name))
            link_requirements(package.requires or (), site)


def test_the_wheel_runs_a_model_with_only_its_dependencies(tmp_path: Path) -> None:
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)  # by way of the sdist
    venv.create(tmp_path / "env", symlinks=True)
    python, (site,) = tmp_path / "env/bin/python", tmp_path.glob("env/lib/*/site-packages")
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, PYTHONPATH=None)
    (installed,) = importlib.metadata.distributions(name="tileweld", path=[str(site)])
    link_requirements(installed.requires or (), site)

    save(control(), tmp_path / "model.onnx")
    for name, array in feeds().items():
        np.save(tmp_path / name, array)
    outside = {"cwd": tmp_path, "PYTHONPATH": None, "TILEWELD_CACHE_DIR": tmp_path / "cache"}
    line = "run model.onnx --input pixels=pixels.npy offset=offset.npy -o out.npz"
    run(tmp_path / "env/bin/tileweld", *line.split(), **outside)
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["result"], answer(feeds()))

    probe = "import importlib.util as u; print([bool(u.find_spec(name)) for name in ('torch', 'onnxruntime')])"
    assert run(python, "-c", probe, **outside) == "[False, False]\n"


def test_the_demo() -> None:
    assert "agree with NumPy's" in run(sys.executable, "examples/demo.py")
