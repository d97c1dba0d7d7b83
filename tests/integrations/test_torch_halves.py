"""Models in bfloat16, and autocast, against the same layers in float64."""

import copy

import pytest
import torch
from torch import nn

from tileweld.passes import choose_rows
from tileweld.targets.cpu.isa import runnable


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.matrix, self.scale = nn.Linear(192, 112), nn.Parameter(torch.randn(112, 160) / 9), 3.0

    def forward(self, x):
        return torch.tanh(self.linear(x) / self.scale) @ self.matrix


@pytest.mark.parametrize(("autocast", "freeze"), [(False, False), (False, True), (True, False)])
def test_products_read_bfloat16_and_are_as_close_as_eager(autocast, freeze, monkeypatch):
    torch._dynamo.reset()
    torch.manual_seed(0)
    rows, choose = [], choose_rows._row
    monkeypatch.setattr(choose_rows, "_row", lambda *given: rows.append(choose(*given)) or rows[-1])
    model = Layers().to(torch.float32 if autocast else torch.bfloat16)
    options = {"strict": True, "freeze": freeze, "isa": runnable()[-1].name}  # that has the dot instruction anywhere
    compiled = torch.compile(model, backend="tileweld", fullgraph=True, dynamic=True, options=options)
    for count in 2, 13:
        x = torch.randn(count, 192, dtype=model.matrix.dtype)
        with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
            got, eager, exact = compiled(x), model(x), copy.deepcopy(model).double()(x.double())
        assert got.dtype == torch.bfloat16
        assert (got - exact).norm() < 1.2 * (eager - exact).norm()
    assert [row.name for row in rows] == ["bf16_dot"] * 2
