"""Small programs over published libraries that drive ONNX Runtime. The libraries are used as their manuals say.

`python client_programs.py ENGINE NAME FILE` runs one on "onnxruntime" or on "tileweld", and pickles its `Outcome`.
"""

from __future__ import annotations

import copy
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

from client_answers import Answer, close, equal, parallel
from client_inputs import LINES, SENTENCES, files_to_type, hub_files, page, speech, voice_path
from client_kokoro import kokoro, kokoro_reference

Answers = Iterator[Answer]
_OPTIONS = ("intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern")


def minilm(folder: Path, file: str = "onnx/model.onnx", least: float = 0.999999) -> Answers:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, source, 384, model_file=file)
    with tempfile.TemporaryDirectory() as unused:
        model = TextEmbedding("minilm", specific_model_path=str(folder), cache_dir=unused)
        for texts in SENTENCES[:2], [" ".join(SENTENCES[n % 4 :][:5]) for n in range(16)]:
            yield parallel(f"{len(texts)} embeddings", list(model.embed(texts)), least)


def minilm_int8(folder: Path) -> Answers:
    """A value that rounds to the other code changes all that follows, so only the directions agree."""
    return minilm(folder, "onnx/model_quantized.onnx", 0.99)


def smve(_: None) -> Answers:
    """fastembed builds this model itself, as bytes."""
    from fastembed.postprocess import SMVE

    vectors = np.random.default_rng(0).standard_normal((12, 64), np.float32)
    sparse = SMVE(dim=64, width=4096, k=8).process_query(vectors)
    yield equal("indices", sparse.indices.tolist())
    yield close("values", sparse.values, 1e-4)


def magika(_: None) -> Answers:
    from magika import Magika

    model = Magika()
    results = [model.identify_bytes(content) for content in files_to_type()]
    yield equal("labels", [str(result.output.label) for result in results])
    yield close("scores", [result.score for result in results], 1e-4)


def rapidocr(_: None) -> Answers:
    from rapidocr import RapidOCR

    folder = resources.files("rapidocr") / "models"
    files = {"Det": "PP-OCRv6_det_small", "Cls": "ch_ppocr_mobile_v2.0_cls_mobile", "Rec": "PP-OCRv6_rec_small"}
    paths = {f"{part}.model_path": str(folder / f"{name}.onnx") for part, name in files.items()}
    result = RapidOCR(params=paths | {"Global.log_level": "error"})(page())
    return _read(result.boxes, result.txts, result.scores)


def rapidocr_v4(_: None) -> Answers:
    from rapidocr_onnxruntime import RapidOCR

    return _read(*zip(*RapidOCR()(page())[0], strict=True))


def _read(boxes: Any, texts: Any, scores: Any) -> Answers:
    assert len(texts) == len(LINES), texts
    yield equal("texts", list(texts))
    yield close("boxes", boxes, 0)
    yield close("scores", scores, 1e-3)


def silero(audio: np.ndarray) -> Answers:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    for opset, rate in (16, 16000), (16, 8000), (15, 16000):
        model, samples = load_silero_vad(onnx=True, opset_version=opset), torch.from_numpy(audio[:: 16000 // rate])
        yield equal(f"speech, opset {opset} at {rate}", get_speech_timestamps(samples, model, sampling_rate=rate))
        yield close(f"chances, opset {opset} at {rate}", model.audio_forward(samples, rate).numpy(), 1e-4)


def silero_sequence(audio: np.ndarray) -> Answers:
    from silero_vad import get_speech_timestamps_sequence, load_silero_vad

    model = load_silero_vad(sequence=True)
    yield equal("speech", get_speech_timestamps_sequence(audio, model))
    yield close("chances", model.audio_forward(audio), 1e-4)


def faster_whisper(audio: np.ndarray) -> Answers:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    minute = np.resize(audio, 1875 * 512)
    yield equal("speech", get_speech_timestamps(minute, VadOptions(min_silence_duration_ms=300)))
    yield close("chances", get_vad_model()(minute), 1e-4)


def piper(path: Path) -> Answers:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(path)
    for text in SENTENCES[0], SENTENCES[3]:
        (chunk,) = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
        yield close(f"samples of {len(chunk.phoneme_ids)} phonemes", chunk.audio_float_array, 5e-3)


def tashkeel(_: None) -> Answers:
    from piper.tashkeel import TashkeelDiacritizer

    model, text = TashkeelDiacritizer(), "ذهب الطالب إلى المدرسة في الصباح وقرأ كتابا عن تاريخ المدينة"
    yield equal("text", model(text))
    yield equal("text with a threshold", model(text, taskeen_threshold=0.8))


def nakdimon(_: None) -> Answers:
    from piper.hebrew import NakdimonDiacritizer

    yield equal("text", NakdimonDiacritizer()("הילד הלך לבית הספר בבוקר וקרא ספר על תולדות העיר"))


def _minilm_files() -> Path:
    files = "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx", "onnx/model_quantized.onnx"
    return hub_files("Xenova/all-MiniLM-L6-v2", *files)


# Each program, and what fetches its argument.
PROGRAMS: dict[str, tuple[Callable[[Any], Answers], Callable[[], Any] | None]] = {
    "minilm": (minilm, _minilm_files),
    "minilm-int8": (minilm_int8, _minilm_files),
    "smve": (smve, None),
    "magika": (magika, None),
    "rapidocr": (rapidocr, None),
    "rapidocr-v4": (rapidocr_v4, None),
    "silero": (silero, speech),
    "silero-sequence": (silero_sequence, speech),
    "faster-whisper": (faster_whisper, speech),
    "piper": (piper, voice_path),
    "tashkeel": (tashkeel, None),
    "nakdimon": (nakdimon, None),
    "kokoro": (kokoro, partial(kokoro_reference, "model.onnx")),
    "kokoro-int8": (kokoro, partial(kokoro_reference, "model_quantized.onnx")),
}


class Outcome(NamedTuple):
    answers: list[Answer]
    calls: list[dict[str, Any]]  # the first for each model file and set of shapes: path, options, names and feeds


def outcome_of(engine: str, name: str) -> Outcome:
    """In a process of its own, since there `onnxruntime` means one engine. Raises RuntimeError if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        path, fetch = Path(folder, "exchange.pickle"), PROGRAMS[name][1]
        path.write_bytes(pickle.dumps(fetch() if fetch else None))
        done = subprocess.run([sys.executable, __file__, engine, name, path], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"on {engine}, with status {done.returncode}:\n{done.stderr[-3000:]}")
        return Outcome(*pickle.loads(path.read_bytes()))


def _refuse_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    """All that a program needs has been fetched before it starts."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise PermissionError(f"a library tried to use the network: {event}{arguments}")


def _record_calls(session: Any) -> dict[str, dict[str, Any]]:
    calls: dict[str, dict[str, Any]] = {}
    run = session.run

    def recording(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        key = json.dumps([self._model_path, [np.shape(value) for value in input_feed.values()]])
        if self._model_path and key not in calls:
            options = {name: getattr(self.get_session_options(), name) for name in _OPTIONS}
            feeds = copy.deepcopy(input_feed)  # which keeps an array's order of axes
            calls[key] = {"path": self._model_path, "options": options, "names": output_names, "feeds": feeds}
        return run(self, output_names, input_feed, run_options)

    session.run = recording
    return calls


def main(engine: str, name: str, file: str) -> None:
    sys.addaudithook(_refuse_the_network)
    if engine == "tileweld":
        import tileweld

        tileweld.replace_onnxruntime()
    from onnxruntime import InferenceSession

    assert InferenceSession.__module__.startswith(engine)
    calls = _record_calls(InferenceSession)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        answers = list(PROGRAMS[name][0](pickle.loads(Path(file).read_bytes())))
    if fallbacks := [str(warning.message) for warning in caught if "onnx.reference" in str(warning.message)]:
        sys.exit("\n".join(fallbacks))
    Path(file).write_bytes(pickle.dumps((answers, list(calls.values()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
