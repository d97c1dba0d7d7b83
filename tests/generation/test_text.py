"""Chat templates against transformers', their sandbox, and text that streams in whole letters."""

import json

import pytest
import tiny_decoders as tiny
import transformers
from tokenizers import Tokenizer, decoders, models

from tileweld import TileweldError
from tileweld.generation import templates
from tileweld.generation.settings import read_files
from tileweld.generation.text import Text

MESSAGES = [
    {"role": "system", "content": " {{ 7 * 7 }} <é> "},
    {"role": "user", "content": "a\nb", "data": {"z": "<é>", "a": [1]}},
    {"role": "assistant", "content": "c"},
]
TEMPLATE = """{{ bos_token }}{% set ns = namespace(count=0) %}
{% for m in messages if m.content %}
    {% if tools is not none or m.role == 'tool' %}{% continue %}{% endif %}
    {% set ns.count = ns.count + 1 %}
{{ loop.index }}/{{ loop.length }} {{ m['content'] | trim }}{{ '-' * 3 }}{{ (m.data or '') | tojson(indent=1) }}
    {%- if loop.last %}{% generation %}{{ messages[loop.index0 - 1].role + eos_token }}{% endgeneration %}{% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ ns.count }}{{ strftime_now('%%') }}{% endif %}
"""


@pytest.mark.parametrize(
    "template", [TEMPLATE, [{"name": "tool_use", "template": ""}, {"name": "default", "template": TEMPLATE}]]
)
def test_a_template_gives_what_transformers_does(template, tmp_path):
    tiny.write_text_files(tmp_path, template)
    special = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=tiny.tokenizer(), **special)
    wanted = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert Text(read_files(tmp_path)).encode(MESSAGES, raw=False) == (wanted, {tiny.END}, True)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__['json'] }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for %}", "Expected an expression"),
        ("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(40) }}", "steps"),
        ("{{ 'a' * 10**10 }}", "repeats"),
        ("{{ 9**(9**9) }}", "bits"),
    ],
)
def test_a_template_stays_in_its_sandbox(template, words, monkeypatch):
    monkeypatch.setattr(templates, "MOST_STEPS", 2000)
    with pytest.raises(TileweldError, match=f"chat template failed: .*{words}"):
        templates.render(template, {"messages": MESSAGES})


def test_pieces_are_whole_letters(tmp_path):
    tiny.write_text_files(tmp_path)
    text, encode = Text(read_files(tmp_path)), lambda text: tiny.tokenizer().encode(text).ids
    assert list(text.pieces(encode("aé<s>日🙂"), encode("日本"))) == ["a", "é", "日", "🙂"]
    assert list(text.pieces(encode("a日")[:-1], [])) == ["a", "\ufffd"]


def test_spaces_survive_a_decoder_that_strips_the_first():
    made = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1, "s": 2}, "s"))
    made.decoder = decoders.Metaspace()
    made.add_special_tokens(["<pad>"])
    text = Text({"tokenizer.json": made.to_str().encode()})
    assert list(text.pieces([0, 1, 3, 1, 2], [])) == ["one", " two", " two", "s"]
    assert list(text.pieces([1], [0])) == [" two"]


def test_files_that_a_windows_editor_saved(tmp_path):
    tiny.write_text_files(tmp_path)
    files = {**read_files(tmp_path), "chat_template.jinja": TEMPLATE.encode()}
    edited = {name: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") for name, data in files.items()}
    assert Text(edited).encode(MESSAGES, raw=False) == Text(files).encode(MESSAGES, raw=False)


def test_missing_and_damaged_files():
    good = {"tokenizer.json": tiny.tokenizer().to_str().encode()}
    for files, words in [
        ({}, "has no tokenizer.json"),
        ({"tokenizer.json": b"{}"}, "tokenizer.json is damaged"),
        *((good | {"tokenizer_config.json": x}, "config.json is damaged") for x in (b"\xff", json.dumps([]).encode())),
    ]:
        with pytest.raises(TileweldError, match=words):
            Text(files)
