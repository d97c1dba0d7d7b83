"""Turns prompts into tokens and tokens into text, with the model's own tokenizer and chat template."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import TileweldError, genuine
from .extras import library, require
from .settings import Files, stop_tokens, table

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]

_UNFINISHED = "\ufffd"  # what a part of a letter's bytes decodes to
_LOOK_BACK = 4  # tokens; a decoder strips a space from the start of a text, and so needs some before the new ones


class Text:
    def __init__(self, files: Files) -> None:
        if "tokenizer.json" not in files:
            raise TileweldError(
                "the model has no tokenizer.json; put it beside the ONNX file. Without one, `start().step` takes tokens"
            )
        tokenizers = library("tokenizers", "text")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"].removeprefix(BOM_UTF8))
        except genuine(Exception) as error:  # the library has no type of its own
            raise TileweldError(f"the model's tokenizer.json is damaged ({error}); download it again") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        config = {**table(files, "special_tokens_map.json"), **table(files, "tokenizer_config.json")}
        named = {key: x.get("content") if isinstance(x, dict) else x for key, x in config.items()}
        self._special = {key: x for key, x in named.items() if key.endswith("_token") and isinstance(x, str)}
        self.template = _template(files, config)
        self._stops = stop_tokens(files)

    def encode(self, prompt: Prompt, raw: bool) -> tuple[list[int], frozenset[int], bool]:
        """Its tokens, those that end what follows, and whether that is a reply rather than more of the same text."""
        if not isinstance(prompt, str) and (raw or not _is_conversation(prompt)):
            raise TileweldError(
                "a prompt is a text or, unless it is raw, messages such as [{'role': 'user', 'content': 'Hello'}], "
                f"not {prompt!r:.80}"
            )
        if is_reply := not (isinstance(prompt, str) and (raw or not self.template)):
            prompt = self._rendered([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
        assert isinstance(prompt, str)
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise TileweldError(f"the prompt is not valid Unicode at its letter {error.start}; use UTF-8") from None
        tokens = self._tokenizer.encode(prompt, add_special_tokens=not is_reply).ids or self._token("bos_token")
        if not tokens:
            raise TileweldError("the prompt is empty, and the model has no token to begin with; give it some text")
        ends = self._token("eos_token") if is_reply or not self._stops else []
        return tokens, self._stops.union(ends), is_reply

    def _token(self, name: str) -> list[int]:
        found = self._tokenizer.token_to_id(self._special[name]) if name in self._special else None
        return [] if found is None else [found]

    def _rendered(self, messages: Sequence[Mapping[str, Any]]) -> str:
        if not self.template:
            raise TileweldError("the model has no chat template, so it cannot take messages; give it a text to go on")
        require("a chat template", "text", "jinja2")
        from .templates import render

        variables = {"messages": list(messages), "add_generation_prompt": True, "tools": None, "documents": None}
        return render(self.template, self._special | variables)

    def pieces(self, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
        """The text of the tokens as they come, in whole letters."""
        window = list(before[-_LOOK_BACK:])
        shown, held = self._tokenizer.decode(window), 0
        for token in tokens:
            window.append(token)
            text, held = self._tokenizer.decode(window), held + 1
            if len(text) > len(shown) and not text.endswith(_UNFINISHED):
                yield text[len(shown) :]
                window, held = window[-held:], 0
                shown = self._tokenizer.decode(window)
        if held and (rest := self._tokenizer.decode(window)[len(shown) :]):
            yield rest


def _is_conversation(prompt: object) -> bool:
    is_list = isinstance(prompt, list | tuple)
    return is_list and bool(prompt) and all(isinstance(x, Mapping) and "role" in x for x in prompt)  # type: ignore[attr-defined]


def _template(files: Files, config: Mapping[str, Any]) -> str | None:
    if "chat_template.jinja" in files:
        return files["chat_template.jinja"].decode("utf-8-sig", errors="replace")
    found = config.get("chat_template") or table(files, "chat_template.json").get("chat_template")
    if isinstance(found, list):  # by name
        found = next((x.get("template") for x in found if isinstance(x, dict) and x.get("name") == "default"), None)
    return found if isinstance(found, str) else None
