"""`tileweld generate`, which streams a language model's text, or chats with it."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..errors import TileweldError, suppress
from ..store.saved import is_saved
from ..system.text import megabytes_text
from .arguments import Commands, add_compile_options
from .terminal import printable, progress

if TYPE_CHECKING:
    from ..generation.decoder import Decoder

_SAMPLING = "max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def register(commands: Commands) -> None:
    parser = commands.add_parser("generate", help="stream text from a language model, or chat with it")
    parser.add_argument("model", metavar="MODEL", help="a folder, an ONNX or .twm file, or a Hugging Face name")
    prompt = parser.add_argument("prompt", metavar="[PROMPT]", help="- reads standard input (default: a chat)")
    prompt.required = False  # with nargs="?", it could not follow an option
    parser.add_argument("--system", metavar="TEXT", help="the system's message")
    parser.add_argument("--raw", action="store_true", help="continue the text as it is, with no chat template")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="of a reply (default: until the model stops)")
    parser.add_argument("--save", metavar="FILE.twm", help="write the decoder as one file, and start no chat")
    sampling = parser.add_argument_group("sampling", "The defaults are the model's own, or else greedy.")
    sampling.add_argument("--temperature", type=float, metavar="T", help="0 is greedy")
    sampling.add_argument("--top-k", type=int, metavar="K", help="draw from so many of the likeliest tokens")
    sampling.add_argument("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to this")
    sampling.add_argument("--repetition-penalty", type=float, metavar="R", help="above 1, repeats are less likely")
    sampling.add_argument("--seed", type=int, metavar="N", help="the same one gives the same text")
    add_compile_options(parser)
    parser.set_defaults(command=generate)


def generate(args: Namespace) -> None:
    from ..generation.decoder import Decoder  # the other commands need nothing that it imports
    from ..generation.sampling import Sampler, whole_number

    # What can be refused is refused before a download.
    settings = {name: getattr(args, name) for name in _SAMPLING}
    Sampler({}, **{name: value for name, value in settings.items() if name != "max_tokens"})
    whole_number("max_tokens", args.max_tokens or 0)
    if args.save is not None and not is_saved(args.save):
        raise TileweldError(f"--save writes a .twm file; name it so, and not {args.save!r}")
    if args.raw and args.system is not None:
        raise TileweldError("--system is a part of the chat template, which --raw turns off; choose one")
    keywords = {name: getattr(args, name) for name in ("target", "threads", "precision", "strict", "fuse", "isa")}
    with progress(os.path.basename(args.model.rstrip("/"))) as on_stage:
        decoder = Decoder(args.model, progress=on_stage if sys.stderr.isatty() else None, **keywords)
        if args.save is not None:
            on_stage("saving")
            decoder.save(args.save, isa=args.isa)
    if args.save is not None:
        print(f"saved {printable(args.save)}, {megabytes_text(os.path.getsize(args.save))}", file=sys.stderr)
    opening = [] if args.system is None else [{"role": "system", "content": args.system}]
    if args.prompt is not None:
        text = sys.stdin.read() if args.prompt == "-" else args.prompt
        prompt = [*opening, {"role": "user", "content": text}] if opening else text
        _show(decoder.generate(prompt, raw=args.raw, **settings), [])
    elif args.save is None:
        _chat(decoder, opening, bool(opening) or (decoder.chats and not args.raw), settings)


def _chat(decoder: Decoder, opening: list[dict[str, str]], has_turns: bool, settings: dict[str, Any]) -> None:
    """A line is a turn. With no template, the lines and the replies are one text."""
    sequence, messages, is_live = decoder.start(), list(opening), sys.stdin.isatty()
    if is_live:
        with suppress(ImportError):
            import readline  # noqa: F401  # gives `input` its editing keys
        print("/clear starts again, Ctrl-C stops a reply, and Ctrl-D ends the chat.", file=sys.stderr)
    while True:
        try:
            line = input("> " if is_live else "")
        except EOFError:
            print(end="\n" * is_live)
            return
        if line.strip() == "/clear":
            messages = list(opening)
        elif line.strip():
            asked, reply = [*messages, {"role": "user", "content": line}], list[str]()
            prompt = asked if has_turns else "".join(message["content"] for message in asked)
            try:
                _show(sequence.generate(prompt, raw=not has_turns, **settings), reply)
            except (KeyboardInterrupt, TileweldError) as error:
                if not is_live:
                    raise
                if isinstance(error, TileweldError):
                    print(f"tileweld: error: {printable(str(error))}. /clear starts again", file=sys.stderr)
                    continue
            messages = [*asked, {"role": "assistant", "content": "".join(reply) + "\n" * (not has_turns)}]


def _show(pieces: Iterable[str], shown: list[str]) -> None:
    """A model's text must not be able to move a terminal's cursor."""
    is_terminal = sys.stdout.isatty()
    try:
        for piece in pieces:
            shown.append(piece)
            print(_CONTROLS.sub(lambda x: printable(x[0]), piece) if is_terminal else piece, end="", flush=True)
    finally:
        print(flush=True)
