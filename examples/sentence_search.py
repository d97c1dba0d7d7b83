"""Ranks sentences by their likeness in meaning to a query, with MiniLM (90 MB from the Hugging Face hub).

pip install '.[examples]'
python examples/sentence_search.py "How do I keep my bread from going stale?"
"""

from __future__ import annotations

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tileweld

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The night train to Vienna leaves from platform four.",
    "A loaf stays fresh for longer in a paper bag or in the freezer.",
    "Fusing two loops saves a trip through memory.",
    "Knead the dough for ten minutes, then let it rise.",
    "Otters hold hands while they sleep so as not to drift apart.",
    "The central bank left interest rates unchanged.",
]


def embed(model: tileweld.Model, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """One vector of length 1 for each text: the direction of the mean of its tokens."""
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    (tokens,) = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (tokens * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    query = " ".join(sys.argv[1:]) or "How do I keep my bread from going stale?"
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest text of each batch: one build serves every size
    model = tileweld.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    scores = embed(model, tokenizer, SENTENCES) @ embed(model, tokenizer, [query])[0]
    print(query)
    for position in np.argsort(-scores):
        print(f"{scores[position]:6.2f}  {SENTENCES[position]}")


if __name__ == "__main__":
    main()
