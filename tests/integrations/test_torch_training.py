"""Fifty steps of training in strict mode, at changing batch sizes, beside eager PyTorch."""

import pytest
import torch
from training import ConvNet, Trainer, Transformer

import tileweld.integrations.torch_backend

NETWORKS = {"transformer": lambda: Transformer(32, 1, 12, 50), "convolutions": lambda: ConvNet(8, 12)}


@pytest.mark.parametrize("name", NETWORKS)
def test_training_follows_eager_pytorch(name, monkeypatch):
    torch._dynamo.reset()
    graphs, native_call = [], tileweld.integrations.torch_backend.native_call
    monkeypatch.setattr(
        "tileweld.integrations.torch_backend.native_call", lambda *x: graphs.append(x[1]._made()) or native_call(*x)
    )
    ours, theirs = Trainer(NETWORKS[name], "tileweld"), Trainer(NETWORKS[name], "eager")
    losses = [[trainer.step() for _ in range(50)] for trainer in (ours, theirs)]
    assert losses[1][-1] < 0.9 * losses[1][0]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=1e-3, atol=2e-4)
    assert (
        len(graphs) <= 6
    )  # forward, backward and step; Dynamo retraces convolutions below 16 images, and a first step
    assert len(graphs[-1].updated) >= 2 * len(list(ours.model.parameters()))
