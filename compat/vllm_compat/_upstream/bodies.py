"""Parsing a module without its functions' bodies, each of which is parsed when it is first read.

Most questions are about names and parameters, and bodies are three quarters of upstream's text.
The tree is the one that `ast.parse` gives: where a body cannot be cut out safely, none is.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

from vllm_compat._resolve.scopes import DefNode

#: Below this many characters there is nothing to gain.
_SMALL = 2_000
#: A ``def`` as formatters write it, then the lines that are blank or indented further.
_FUNCTION = re.compile(
    r"\n(?P<indent> *)(?:async )?def \w+\((?:.*|(?:.*\n(?P=indent) .*)(?:\n(?P=indent) .*)*"
    r"\n(?P=indent)\).*):(?P<body>(?:\n+(?P=indent) .*)+)"
)


def _read_body(node: Any, name: str) -> Any:
    if name != "body" or "unread" not in vars(node):
        raise AttributeError(name)
    line, text = vars(node).pop("unread")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function: Any = ast.parse("\n" * (line - 1) + "async def _():" + text).body[0]
        node.body = function.body
    except (SyntaxError, ValueError, RecursionError):
        # It stands as a name, so that a change to it still shows.
        name_node = ast.copy_location(ast.Name(text, ast.Load()), node)
        node.body = [ast.copy_location(ast.Expr(name_node), node)]
    return node.body


# Under the same names, which fingerprints and `ast.unparse` go by.
_UNREAD = {
    kind: type(kind.__name__, (kind,), {"__getattr__": _read_body})
    for kind in (ast.FunctionDef, ast.AsyncFunctionDef)
}


def parse(text: str) -> ast.Module:
    if len(text) < _SMALL:
        return ast.parse(text)
    outline, bodies = _without_bodies(text)
    try:
        tree = ast.parse(outline)
    except SyntaxError:
        return ast.parse(text)
    for node in _functions(tree.body):
        if len(node.body) == 1 and node.body[0].lineno in bodies:
            vars(node)["unread"] = bodies.pop(node.body[0].lineno)
            del node.body
            node.__class__ = _UNREAD[type(node)]
    # One that is left over was no function: it may be an example in a string.
    return ast.parse(text) if bodies else tree


def _without_bodies(text: str) -> tuple[str, dict[int, tuple[int, str]]]:
    """The text with a name in the place of each body, and the bodies by the line of that name.

    It ends where the body did, so that every node keeps its position. A body comes with the line
    before it.
    """
    parts, bodies, done, line = [], {}, 0, 1
    for match in _FUNCTION.finditer(text):
        start, body = match.start("body"), match["body"]
        last = body.rpartition("\n")[2]
        may_go_on = body.count('"""') % 2 or body.count("'''") % 2
        if may_go_on or "#" in last or last.endswith((" ", "\\")) or not last.isascii():
            continue
        line += text.count("\n", done, start)
        lines, indent = body.count("\n"), match["indent"] + " "
        bodies[line + lines] = line, body
        parts += [text[done:start], "\n" * lines, indent.ljust(len(last), "_")]
        done, line = match.end(), line + lines
    return "".join([*parts, text[done:]]), bodies


def _functions(body: list[ast.stmt]) -> Iterator[DefNode]:
    for node in body:
        if isinstance(node, DefNode):
            yield node
        elif isinstance(node, ast.ClassDef | ast.If | ast.Try | ast.With):
            for block in ("body", "orelse", "finalbody"):
                yield from _functions(getattr(node, block, []))
            for handler in getattr(node, "handlers", ()):
                yield from _functions(handler.body)
