"""`Decoder`, a compiled language model, and `Sequence`, one text that it is working on."""

from __future__ import annotations

import os
import sys
import threading
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ..dispatch import Dispatcher
from ..errors import TileweldError, genuine
from ..ir.trace import Trace
from ..model import Model
from ..options import Options
from ..store.saved import is_saved, source_of
from ..store.sources import FileSource
from .feeding import feeder
from .locating import locate
from .sampling import Sampler, whole_number
from .settings import context_of, sampling_defaults
from .text import Prompt, Text
from .wiring import Role, find_wiring, first_shape

if TYPE_CHECKING:
    from ..frontends.onnx.source import Body

_MOST_AT_ONCE = 2048  # tokens; an exported mask grows with the square of that
_PROMPT_GAIN = 8  # about so many tokens of a prompt cost as much as one by itself


class Decoder:
    """A language model, compiled with its cache as state. Any number of sequences may run on it, side by side.

    Args:
        source: A folder, an ONNX or .twm file, or a name on the Hugging Face hub. The tokenizer and the settings are
            read from beside the ONNX file, or from the folder above. Safetensors weights are exported, once.
        context: The most tokens in a sequence. It is never more than the model's settings say.
        progress: It is called with the name of each stage. By default, downloads and exports print to stderr.
        keywords: Those of `compile`. `state` and `shapes` add to what the decoder finds by itself.

    Raises:
        TileweldError: There is no such model, or it is no decoder. The message says what could not be found.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        context: int | None = None,
        progress: Callable[[str], None] | None = None,
        **keywords: Any,
    ) -> None:
        options, report = Options.checked(**keywords), progress or _print_slow_stages
        limit = None if context is None else whole_number("context", context)
        path, files = locate(source, report)
        origin = source_of(path)
        if not is_saved(path):
            origin.attached = files
        self._name = os.path.abspath(source) if os.path.exists(source) else os.fspath(source)
        self._keywords: dict[str, Any] = keywords | {"context": context}
        self._files = origin.attached
        self.context = min((n for n in (limit, context_of(self._files)) if n is not None), default=None)
        if origin.recall() is None:
            origin.identify(Trace())
        if not origin.interface:
            raise TileweldError(f"{path} is no ONNX model, so it cannot be a decoder")
        options = origin.settled(options)
        wiring = find_wiring(origin.interface, options.state, partial(_body, origin))
        shapes = dict(sorted({**wiring.shapes, **options.shapes}.items()))
        options = replace(options, state=dict(sorted(wiring.state.items())), shapes=shapes, logits=wiring.logits)
        self._model = Model(Dispatcher(origin, options, lambda stage: report(f"compiling, {stage}")))

        inputs, outputs = ({x.name: x for x in side} for side in (self._model.inputs, self._model.outputs))
        self._tokens = inputs[wiring.tokens]
        self._feeders = [(name, feeder(role, inputs[name])) for name, role in wiring.roles.items()]
        self._empty = {
            old: np.zeros(first_shape(inputs[old], outputs[new]), inputs[old].dtype)
            for old, new in wiring.state.items()
        }
        self._logits = [name for name in outputs if name not in wiring.state.values()].index(wiring.logits)
        width = outputs[wiring.logits].shape[-1]
        self._vocabulary = width if isinstance(width, int) else int(np.iinfo(self._tokens.dtype).max)
        # The later graph of a merged decoder may have been traced with one token, and so without its causal mask.
        self._is_merged = Role.BRANCH in wiring.roles.values()
        self._at_once = 1 if self._is_merged or self._tokens.shape[-1] == 1 else _MOST_AT_ONCE
        self._at_first = None if self._is_merged or not wiring.state else self._at_once

    @cached_property
    def _text(self) -> Text:
        return Text(self._files)

    @property
    def chats(self) -> bool:
        """Whether it has a chat template, and so replies to a prompt rather than continuing it."""
        return bool(self._text.template)

    def start(self) -> Sequence:
        """An empty sequence, which shares nothing with earlier ones."""
        return Sequence(self)

    def generate(self, prompt: Prompt, max_tokens: int | None = None, **keywords: Any) -> Iterator[str]:
        """Streams the text that follows a prompt, in a new sequence. The keywords are those of `Sequence.generate`."""
        return self.start().generate(prompt, max_tokens, **keywords)

    def save(self, path: str | os.PathLike[str], *, isa: str | abc.Sequence[str] | None = None) -> None:
        """As `Model.save`, with the tokenizer and the settings. `Decoder` opens the file with no compiler."""
        if isinstance(path, str | os.PathLike) and not is_saved(path):
            raise TileweldError(f"a decoder is opened by its suffix, so save it as {Path(path).stem + '.twm'!r}")
        self._model.save(path, isa=isa)

    def __reduce__(self) -> tuple[Callable[..., Decoder], tuple[Any]]:
        """By its path or name, which the other side has to be able to open."""
        return partial(Decoder, **self._keywords), (self._name,)

    def __repr__(self) -> str:
        return f"<tileweld.Decoder {self._name!r}, context {self.context}>"


Decoder.__module__ = "tileweld"  # pickles name it


class Sequence:
    """What `Decoder.start` returns: some tokens, and the model's cache of them."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._lock = decoder, threading.Lock()
        self._tokens: list[int] = []
        self._restart(decoder._empty)
        self._is_sound = True

    @property
    def tokens(self) -> list[int]:
        """A copy of all that it has been given."""
        return list(self._tokens)

    def step(self, tokens: abc.Iterable[SupportsIndex]) -> NDArray[np.float32]:
        """Appends tokens, and returns the logits that follow the last one, as float32 [vocabulary]."""
        decoder = self._decoder
        try:
            new = list(map(index, tokens))
        except genuine(TypeError):
            raise TileweldError(f"step takes a list of whole numbers, not {tokens!r:.80}") from None
        if not new:
            raise TileweldError("step needs at least one token")
        if min(new) < 0 or max(new) >= decoder._vocabulary:
            wrong = min(new) if min(new) < 0 else max(new)
            raise TileweldError(f"the token {wrong} is outside the model's vocabulary of {decoder._vocabulary}")
        with self._lock:
            self._require_room(len(self._tokens) + len(new))
            if not self._is_sound or (decoder._is_merged and 0 < len(self._tokens) < _PROMPT_GAIN * (len(new) - 1)):
                self._restart(decoder._empty)
                new, self._tokens = self._tokens + new, []
            while new:
                seen = len(self._tokens)
                size = decoder._at_once if seen and self._stream else decoder._at_first or len(new)
                logits, new = self._run(new[:size], seen), new[size:]
            return logits

    def _run(self, new: list[int], seen: int) -> NDArray[np.float32]:
        decoder, stream, total = self._decoder, self._stream, seen + len(new)
        fed, seen = (self._tokens + new, 0) if stream is None else (new, seen)  # with no cache, it reads all again
        info = decoder._tokens
        feeds = {info.name: np.array(fed, info.dtype, ndmin=len(info.shape))}
        for name, feed in decoder._feeders:
            feeds[name] = feed(seen, total)
        self._is_sound = False  # an interrupt may come after the cache has moved on
        logits = (decoder._model if stream is None else stream).run(feeds)[decoder._logits]
        self._tokens += new
        self._is_sound = True
        return logits.reshape(-1).astype(np.float32, copy=False)

    def _require_room(self, total: int) -> None:
        if (context := self._decoder.context) is not None and total > context:
            raise TileweldError(
                f"the context is full: the model takes {context} tokens, and this would make {total}. "
                "Shorten the text, or start a new sequence"
            )

    def _restart(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._is_sound = False  # until its tokens match the state
        self._stream = self._decoder._model.stream(state) if state else None

    def _rewind(self, length: int) -> None:
        """To so many tokens. Unless the cache has a row for each, the next step reads them all again."""
        with self._lock:
            if length == len(self._tokens):
                return
            empty, state = self._decoder._empty, self._stream.state if self._stream and self._is_sound else {}
            axes = {name: empty[name].shape.index(0) for name in state if not empty[name].size}
            has_rows = all(x in axes and state[x].shape[axes[x]] == len(self._tokens) for x in state)
            self._is_sound = False
            del self._tokens[length:]
            if state and has_rows:
                self._restart({name: x.take(np.arange(length), axes[name]) for name, x in state.items()})
                self._is_sound = True

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        raw: bool = False,
    ) -> Iterator[str]:
        """Streams the text that follows a prompt, up to a stop token. Sampling defaults to the model's own settings.

        The sequence becomes the prompt and that text. What it holds of the prompt already is not computed again.

        Args:
            prompt: A text, or messages such as `[{"role": "user", "content": "Hello"}]`. If the model has a chat
                template, a text is the user's message.
            max_tokens: The most new tokens. By default only the context limits them, and a full one is an error.
            temperature: 0 always takes the likeliest token.
            top_k: Draw from so many of the likeliest tokens; with 0, from all.
            top_p: Draw from the fewest tokens whose probabilities add up to this.
            repetition_penalty: Above 1, tokens that the sequence holds become less likely.
            seed: The same one gives the same text.
            raw: Continue the text as it is, with no chat template.
        """
        decoder = self._decoder
        settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        sampler = Sampler(sampling_defaults(decoder._files), seed, repetition_penalty=repetition_penalty, **settings)
        turns = count() if max_tokens is None else range(whole_number("max_tokens", max_tokens))
        tokens, stops, is_reply = decoder._text.encode(prompt, raw)
        self._require_room(len(tokens))

        def chosen() -> Iterator[int]:
            pairs = enumerate(zip(self._tokens, tokens[:-1], strict=False))
            self._rewind(next((n for n, (a, b) in pairs if a != b), min(len(self._tokens), len(tokens) - 1)))
            new = tokens[len(self._tokens) :]
            for turn in turns:
                if turn and len(self._tokens) != len(tokens) + turn - 1:
                    raise TileweldError("the sequence has changed in the middle of a reply; give each its own")
                if (token := sampler.choose(self.step(new), self._tokens)) in stops:
                    return
                yield token
                new = [token]

        return decoder._text.pieces(chosen(), [] if is_reply else tokens)


def _print_slow_stages(stage: str) -> None:
    if stage.startswith(("downloading", "exporting")):
        print(f"tileweld: {stage}", file=sys.stderr)


def _body(source: FileSource) -> Body:
    body: Body = source.parsed().source.body
    return body
