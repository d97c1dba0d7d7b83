"""The sampler's frequencies against the distribution that transformers' processors leave."""

import numpy as np
import pytest
import torch
import transformers

from tileweld import TileweldError
from tileweld.generation.sampling import Sampler

LOGITS = np.random.default_rng(0).normal(0, 2, 600).astype(np.float32)
PROCESSORS = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
}


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"top_k": 5},
        {"top_p": 0.4},
        {"temperature": 9.0, "top_p": 0.7},  # a nucleus of more than the first candidates
        {"temperature": 1.5, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.2},
        {"top_k": 10**6, "top_p": 0.0},
    ],
)
def test_frequencies(settings):
    before, draws = [int(LOGITS.argmax()), int(LOGITS.argmin())] * 2, 3000
    scores = torch.tensor(LOGITS)[None]
    for name in (name for name in PROCESSORS if name in settings):
        scores = PROCESSORS[name](settings[name])(torch.tensor([before]), scores)
    wanted = scores[0].softmax(0).numpy() * draws
    sampler = Sampler({"temperature": 0.0}, 1, **settings)
    counts = np.bincount([sampler.choose(LOGITS, before) for _ in range(draws)], minlength=len(LOGITS))
    assert not counts[wanted == 0].any() and counts[wanted > 12].all()
    assert np.all(abs(counts - wanted) < 4.5 * np.sqrt(wanted) + 2)


def test_extreme_logits_and_temperatures():
    logits = np.float32([-np.inf, 3e38, -3e38, 1])
    assert {Sampler({}, 0, temperature=t).choose(logits, []) for t in (0, 1e-300, 1, 1e30)} == {1}
    for bad in [1, np.nan], [np.inf, 0], [-np.inf, -np.inf]:
        with pytest.raises(TileweldError, match="logits hold"):
            Sampler({}).choose(np.float32(bad), [])
