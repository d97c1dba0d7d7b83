"""`tileweld cache`, which shows or empties the cache."""

from __future__ import annotations

from argparse import Namespace

from ..errors import TileweldError
from ..store.cache import Cache
from ..system.entries import discard
from ..system.text import counted, megabytes_text
from .arguments import Commands
from .terminal import printable, progress


def register(commands: Commands) -> None:
    parser = commands.add_parser("cache", help="show or clear the cache of builds")
    parser.add_argument("action", choices=["info", "clear"])
    parser.set_defaults(command=cache)


def cache(args: Namespace) -> None:
    store = Cache()
    items = store.items()
    size, models = megabytes_text(sum(item.bytes for item in items)), sum(item.kind == "model" for item in items)
    if args.action == "info":
        print(f"folder: {printable(str(store.root))}\nbuilds: {models}\nsize: {size} of {megabytes_text(store.limit)}")
        return
    with progress("clearing the cache"):
        for item in items:
            discard(item.path)
    if left := [item for item in items if item.path.exists()]:
        raise TileweldError(f"cannot delete {left[0].path}; check its permissions")
    print(f"deleted {counted(models, 'build')}, {size} in all, from {printable(str(store.root))}")
