"""The errors that tileweld raises."""


class TileweldError(Exception):
    """Something is wrong with a model, an input or a file. The message names the cause and the fix."""


class UnsupportedError(TileweldError):
    """The model is valid, but tileweld cannot compile it yet."""


class LimitError(UnsupportedError):
    """The model is past one of the limits in ir/limits.py. No op goes to the fallback for that."""


class Ambiguous(UnsupportedError):
    """Engines read an op in different ways. It does not go to the fallback, whose reading is just one more."""


class CompilerBug(TileweldError):
    """tileweld broke one of its own rules. The model is not at fault."""

    def __init__(self, what: str) -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return f"internal error: {self.args[0]}. This is a bug in tileweld; please report it with the model."


class ValuesNeeded(Exception):
    """Sizes in the graph depend on the values of these inputs, so a build has to know them."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(names)
        self.names = names
