"""Real exporters' files of small random models, against transformers. `make decoders` takes many more."""

import os
import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import tiny_decoders as tiny
import torch
import transformers
from numpy.testing import assert_allclose

from tileweld import Decoder, TileweldError
from tileweld.generation import torch_export

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 2}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16}
WINDOWS = GROUPED | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": 64, "n_head": 4, "n_layer": 2},
    "gemma2": WINDOWS | {"attn_logit_softcapping": 2.0},
    "gemma3_text": WINDOWS,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "qwen3_moe": GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "mistral": GROUPED | {"sliding_window": 5},
    "phi": SIZES | {"layer_norm_eps": 1e-6},  # the builder does not read it
    "phi3": SIZES | {"original_max_position_embeddings": 64},
    "granite": GROUPED,
    "gpt_neox": SIZES,
    "opt": SIZES | {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "bloom": {"hidden_size": 64, "n_head": 4, "n_layer": 2},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
}
EVERY = bool(os.environ.get("TILEWELD_EVERY_DECODER"))
STEPS = [3, 90, 17, 5, 200, 41, 8], [9], [100], [7, 7, 30]


def saved(folder, kind):
    torch.manual_seed(0)
    tokens = {"vocab_size": 288, "bos_token_id": 256, "eos_token_id": tiny.END, "pad_token_id": 0}
    settings = ARCHITECTURES[kind] | tokens | {"max_position_embeddings": 64, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    special = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": tiny.TEMPLATE}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tiny.tokenizer(), **special).save_pretrained(folder)
    return model


def check(decoder, model):
    sequence = decoder.start()
    for new in STEPS:
        with torch.no_grad():
            wanted = model(torch.tensor([sequence.tokens + new])).logits[0, -1]
        assert_allclose(sequence.step(new), wanted, atol=5e-4)
    prompt = torch.tensor([tiny.tokenizer().encode("<s>uWhy?</s><s>a").ids])
    made = model.generate(prompt, max_new_tokens=20, do_sample=False, repetition_penalty=1.3)[0, prompt.shape[1] :]
    for _ in range(2):  # the second time, it goes back in its cache
        assert "".join(sequence.generate("Why?", 20, repetition_penalty=1.3)) == tiny.tokenizer().decode(made.tolist())


def built(weights, precision, monkeypatch):
    """By onnxruntime-genai's builder, whose modules import each other as a script's do."""
    from onnxruntime_genai import models

    monkeypatch.syspath_prepend(os.path.dirname(models.__file__))
    from onnxruntime_genai.models import builder

    arguments = "", str(weights), str(weights / "built"), precision, "cpu", str(weights / "cache")
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))
    return weights / "built"


@pytest.mark.parametrize("kind", ["gemma2", "qwen3", *["llama", "qwen2", "phi", "phi3", "granite", "lfm2"] * EVERY])
def test_genais_builder(kind, tmp_path, monkeypatch):
    model = saved(tmp_path, kind)
    check(Decoder(built(tmp_path, "fp32", monkeypatch), strict=True), model)


def test_genais_default_4_bit_file(tmp_path, monkeypatch):
    saved(tmp_path, "llama")
    folder = built(tmp_path, "int4", monkeypatch)
    sequence, session = Decoder(folder, strict=True).start(), onnxruntime.InferenceSession(folder / "model.onnx")
    assert b"GatherBlockQuantized" in (folder / "model.onnx").read_bytes()
    empty = {x.name: np.zeros((1, 2, 0, 16), np.float32) for x in session.get_inputs() if "past" in x.name}
    for new in STEPS:
        logits, tokens = sequence.step(new), np.array([sequence.tokens])
        wanted = session.run(["logits"], {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **empty})
        # The file lets both round activations to 8 bits, each in its own way.
        assert np.linalg.norm(logits - wanted[0][0, -1]) < 0.06 * np.linalg.norm(logits)


@pytest.mark.parametrize("kind", sorted(ARCHITECTURES.keys() - {"gpt2", "lfm2"}) if EVERY else ["llama"])
def test_the_export_of_an_architecture(kind, tmp_path):
    model = saved(tmp_path, kind)
    torch_export.export(tmp_path, tmp_path)
    check(Decoder(tmp_path, strict=True), model)


def test_weights_are_exported_once_and_no_code_beside_them_runs(tmp_path, monkeypatch):
    model, stages = saved(tmp_path, "gpt2"), []
    for name in "modeling", "transformers":
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    model.config.auto_map = {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}
    model.config.save_pretrained(tmp_path)
    monkeypatch.chdir(tmp_path)
    check(Decoder(".", strict=True, progress=stages.append), model)
    assert "exporting to ONNX, once: tracing" in stages and not (tmp_path / "ran").exists()
    monkeypatch.setattr(sys, "executable", "no-python")
    again = pickle.loads(pickle.dumps(Decoder(".", strict=True)))
    assert again.context == 64 and again.chats


def test_what_cannot_be_exported_is_refused(tmp_path, monkeypatch):
    saved(tmp_path, "lfm2")
    with pytest.raises(ValueError, match="not a cache of keys and values"):
        torch_export.export(tmp_path, tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    with pytest.raises(ValueError, match="own code is never run"):
        torch_export.export(tmp_path, tmp_path)

    def failing(command, popen=subprocess.Popen, **keywords):
        return popen([sys.executable, "-c", "print('error: no way'); print('noise'); exit(1)"], **keywords)

    monkeypatch.setattr(subprocess, "Popen", failing)
    with pytest.raises(TileweldError, match=r"cannot export .*: no way\. Export it with"):
        Decoder(tmp_path)
