"""A seeded subset of PyTorch's own OpInfo samples. benchmarks/opinfo.py runs them all."""

import random

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("part", range(2))
def test_opinfos_agree_with_eager_pytorch(part):
    import opinfo  # seconds, which only the workers that get this test should pay

    ops = opinfo.opinfos()
    names = random.Random(0).sample(sorted(ops), 30)[part::2]
    verdicts = {name: opinfo.judge(ops[name], most=3) for name in names}
    assert not {name: why for name, (_, outcome, why) in verdicts.items() if outcome in (opinfo.WRONG, opinfo.CRASHED)}
    outcomes = [outcome for core, outcome, _ in verdicts.values() if core]
    assert outcomes.count(opinfo.PASSED) >= 0.8 * len(outcomes) > 0
