"""Answers a question with SmolLM2-135M (270 MB from the Hugging Face hub), which the first run exports to ONNX.

pip install '.[examples]'
python examples/generate_text.py "Why is the sky blue?"
"""

import sys

import tileweld

decoder = tileweld.Decoder("HuggingFaceTB/SmolLM2-135M-Instruct")
for text in decoder.generate(" ".join(sys.argv[1:]) or "Why is the sky blue?", max_tokens=100):
    print(text, end="", flush=True)
print()
