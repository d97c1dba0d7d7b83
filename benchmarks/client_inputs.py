"""The texts, files, images, sounds and models that the client programs work on."""

from __future__ import annotations

import functools
import io
import json
import zipfile
from pathlib import Path

import numpy as np

SENTENCES = [
    "The ferry leaves the harbour at a quarter past nine.",
    "A compiler turns a graph into native code.",
    "Bring a coat, because the evenings are cold.",
    "When the rain had stopped, the children ran down to the river and counted the boats under the old bridge.",
    "Nobody knew who had left the lamp burning.",
    "She planted beans and onions along the southern wall.",
    "The second train was late again.",
    "Good bread needs little more than time.",
]
LINES = ["Invoice 2041 for the harbour office", "Twelve lamps at 37.50 each", "Payable within thirty days"]


def files_to_type() -> list[bytes]:
    archive, rows = io.BytesIO(), [{"id": n, "text": text} for n, text in enumerate(SENTENCES)]
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("notes.txt"), "\n".join(SENTENCES))
    texts = [
        "import sys\n\n"
        + "".join(f"\ndef say_{n}(out):\n    print({x!r}, file=out)\n" for n, x in enumerate(SENTENCES)),
        json.dumps(rows, indent=2),
        "id,text\n" + "".join(f'{row["id"]},"{row["text"]}"\n' for row in rows),
        "<!DOCTYPE html><html><body>" + "".join(f"<p>{text}</p>\n" for text in SENTENCES) + "</body></html>",
    ]
    return [archive.getvalue(), *(text.encode() for text in texts)]


def page() -> np.ndarray:
    """Three lines of print, of which the last is upside down."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (640, 480), "white")
    for number, text in enumerate(LINES):
        line = Image.new("RGB", (600, 60), "white")
        ImageDraw.Draw(line).text((10, 10), text, "black", ImageFont.load_default(32))
        image.paste(line.rotate(180) if number == 2 else line, (20, 60 + 130 * number))
    return np.array(image)


def hub_files(repository: str, *names: str) -> Path:
    """The folder that holds them, in the model hub's cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(repository, name) for name in names]
    if not all(isinstance(path, str) for path in paths):
        paths = [hf_hub_download(repository, name) for name in names]
    return Path(str(paths[0]).removesuffix(names[0]))


def voice_path() -> Path:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hub_files("rhasspy/piper-voices", name, f"{name}.json") / name


@functools.cache
def speech() -> np.ndarray:
    """Three sentences with pauses and a little noise, at 16 kHz. Piper speaks them, on ONNX Runtime."""
    from piper import PiperVoice, SynthesisConfig

    chunks = list(
        PiperVoice.load(voice_path()).synthesize(
            " ".join(SENTENCES[:3]), SynthesisConfig(noise_scale=0, noise_w_scale=0)
        )
    )
    rate = chunks[0].sample_rate
    samples = np.concatenate([np.pad(chunk.audio_float_array, rate // 2) for chunk in chunks])
    resampled = np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples)
    return (0.5 * resampled + np.random.default_rng(0).normal(0, 0.003, len(resampled))).astype(np.float32)
