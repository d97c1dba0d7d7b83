"""Recompiles a function so that each `for` and `while` statement hands its body, as a function, to `Loops`.

The variables that a body assigns become cells, which a trace can read and replace. A function keeps its own code if
its source is missing, or does not compile to that code.
"""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from ...errors import genuine

LOOPS = "__tileweld_loops__"  # the global through which the new code finds them
FINISHED, BROKE, RETURNED = range(3)  # how a loop ends. A body gives None, or one of these and a value.

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These would mean something else in a function of their own, or bind names in ways that are not followed here.
_IMMOVABLE = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom, ast.Match)
_SEE_THE_FRAME = ("locals", "vars", "dir", "super")
_COUNTABLE = ("range", "enumerate", "zip", "reversed")


def with_visible_loops(code: CodeType) -> CodeType:
    return _rewritten(code, code.co_filename)  # code objects of different files may be equal


@lru_cache(maxsize=1024)
def _rewritten(code: CodeType, path: str) -> CodeType:
    if not _loops(code):
        return code
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse("".join(linecache.getlines(path)))
            own = [x for x in module.body if _first_line(x) <= code.co_firstlineno <= (x.end_lineno or 0)]
            for statements in own, module.body:  # a shell compiles one at a time, and imports change the bytecode
                tree = ast.Module(statements, [])
                if code in _inside(compile(tree, path, "exec", flags, dont_inherit=True)):
                    for function in [x for top in own for x in ast.walk(top) if isinstance(x, ast.FunctionDef)]:
                        _Rewriter(function, path).generic_visit(function)
                    made = _inside(compile(ast.fix_missing_locations(tree), path, "exec", flags, dont_inherit=True))
                    found = [x for x in made if _signature(x) == _signature(code)]
                    return found[0] if len(found) == 1 else code
    except genuine(SyntaxError, ValueError, RecursionError):
        pass
    return code


def _loops(code: CodeType) -> bool:
    steps = (step for each in (code, *_inside(code)) for step in dis.get_instructions(each))
    return any("BACKWARD" in step.opname or step.opname == "FOR_ITER" for step in steps)


def _signature(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_freevars


def _first_line(statement: ast.stmt) -> int:
    return min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))


def _inside(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _inside(inner)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under it, without the insides of functions and classes, or the variables of comprehensions."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.comprehension) and child is node.target):
            yield child
            if not isinstance(child, _SCOPES):
                yield from _in_scope(child)


def _assigned(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return node.name if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler) else None


def _is_movable(loop: ast.AST) -> bool:
    return not any(
        isinstance(x, (*_IMMOVABLE, ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith))
        or (isinstance(x, ast.Name) and x.id in _SEE_THE_FRAME)
        for x in _in_scope(loop)
    )


def _parsed(text: str, place: ast.stmt) -> list[ast.stmt]:
    statements = ast.parse(text).body
    for node in (node for statement in statements for node in ast.walk(statement)):
        vars(node).update(lineno=place.lineno, end_lineno=place.lineno, col_offset=0, end_col_offset=0)
    return statements


def _deferred(items: ast.expr) -> ast.expr:
    """`range(n)` becomes `Loops.defer(range, n)`, since the call would ask for the value of `n`."""
    match items:
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _COUNTABLE:
            defer = ast.Attribute(ast.Name(LOOPS, ast.Load()), "defer", ast.Load())
            return ast.copy_location(ast.Call(defer, [items.func, *map(_deferred, items.args)], []), items)
    return items


class _OneScope(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> object:
        return node if isinstance(node, _SCOPES + _COMPREHENSIONS) else super().visit(node)


class _Exits(_OneScope):
    """Turns the statements that leave a body into its results. The loops inside it are functions already."""

    def __init__(self) -> None:
        self.returns = False

    def _leave(self, node: ast.stmt, how: int, value: ast.expr | None = None) -> ast.stmt:
        result = ast.Tuple([ast.Constant(how), value or ast.Constant(None)], ast.Load())
        return ast.copy_location(ast.Return(result), node)

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.copy_location(ast.Return(None), node)

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return self._leave(node, BROKE)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.returns = True
        return self._leave(node, RETURNED, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """Python refuses to annotate a nonlocal name."""
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)


class _Rewriter(_OneScope):
    def __init__(self, function: ast.FunctionDef, path: str) -> None:
        self._path = path
        self._globals = {name for x in _in_scope(function) if isinstance(x, ast.Global) for name in x.names}

    def visit_For(self, loop: ast.For | ast.While) -> object:
        if not _is_movable(loop):
            return self.generic_visit(loop)
        names = {name for x in _in_scope(loop) if (name := _assigned(x))}
        self.generic_visit(loop)
        exits, own = _Exits(), sorted(names - self._globals)
        body = [exits.visit(statement) for statement in loop.body]
        declared = "".join(
            f"global {name}; " if name in self._globals else f"nonlocal {name}; " for name in sorted(names)
        )
        site, tells = (self._path, loop.lineno, loop.col_offset), exits.returns or bool(loop.orelse)
        run = f"{LOOPS}.{'each' if isinstance(loop, ast.For) else 'repeat'}({site!r}, _loop_test, _loop_body, {tells})"
        text = [
            f"def _loop_body(_loop_item=None): {declared}pass",
            f"def _loop_test(): {declared}pass",
            f"_loop_end, _loop_value = {run}",
            f"if _loop_end == {RETURNED}: return _loop_value" if exits.returns else "pass",
            f"if _loop_end == {FINISHED}: pass" if loop.orelse else "pass",
            f"if 0: {''.join(f'{name} = ' for name in own)}None",  # so that they are still variables of this function
        ]
        made = _parsed("\n".join(text), loop)
        function, test, _, _, otherwise, _ = made
        assert isinstance(function, ast.FunctionDef) and isinstance(test, ast.FunctionDef)
        if isinstance(loop, ast.For):
            function.body.append(ast.copy_location(ast.Assign([loop.target], ast.Name("_loop_item", ast.Load())), loop))
            made[1] = ast.copy_location(ast.Assign([ast.Name("_loop_test", ast.Store())], _deferred(loop.iter)), loop)
        else:
            test.body.append(ast.copy_location(ast.Return(loop.test), loop.test))
        function.body += body  # type: ignore[arg-type]
        if isinstance(otherwise, ast.If):
            otherwise.body = loop.orelse
        return made

    visit_While = visit_For  # type: ignore[assignment]
