"""Published libraries, unmodified, give the same answers after `replace_onnxruntime`, with no op on the fallback."""

from __future__ import annotations

import pytest
from client_answers import compare
from client_inputs import LINES
from client_programs import outcome_of


@pytest.mark.parametrize(
    ("name", "models", "truth"), [("magika", 1, ["zip", "python", "json", "csv", "html"]), ("rapidocr", 3, LINES)]
)
def test_a_library_gives_onnxruntimes_answers(name, models, truth):
    want, got = outcome_of("onnxruntime", name), outcome_of("tileweld", name)
    assert got.answers[0].value == truth
    assert len({call["path"] for call in got.calls}) == models
    for same, words in (compare(x, y) for x, y in zip(got.answers, want.answers, strict=True)):
        assert same, words
