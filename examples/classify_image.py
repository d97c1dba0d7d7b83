"""Says what is in photographs, with ResNet-50 (100 MB from the Hugging Face hub).

pip install '.[examples]'
python examples/classify_image.py PHOTO.jpg ...
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from exported import exported
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import tileweld

REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet's colours


def export(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    example, batch = (torch.zeros(2, 3, 224, 224),), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.onnx.export(model, example, input_names=["pixels"], dynamic_shapes=batch, verbose=False)
    program.save(path, external_data=False)


def prepare(path: Path) -> np.ndarray:
    """The central 224 x 224 of the image at 256 x 256, as the model was evaluated, with its channels first."""
    image = ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (256, 256))
    pixels = np.asarray(image, np.float32)[16:-16, 16:-16] / 255
    return ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Says what is in photographs.")
    parser.add_argument("photos", nargs="+", type=Path)
    photos = parser.parse_args().photos
    pixels = np.stack([prepare(photo) for photo in photos])
    labels = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())["id2label"]

    (logits,) = tileweld.compile(exported("resnet-50", export)).run({"pixels": pixels})
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    for photo, chances in zip(photos, odds / odds.sum(axis=1, keepdims=True), strict=True):
        print(photo)
        for label in np.argsort(-chances)[:3]:
            print(f"{chances[label]:7.1%}  {labels[str(label)]}")


if __name__ == "__main__":
    main()
