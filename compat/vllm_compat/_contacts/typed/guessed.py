"""Uses that a guess points at. A guess counts only where the checker knows no better."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.typed.attributes import may_be_set_by_name
from vllm_compat._contacts.typed.differences import Difference, How, at
from vllm_compat._contacts.typed.guessing import Guess
from vllm_compat._contacts.typed.sides import Pair
from vllm_compat._resolve.scopes import last_name

_CARRIERS = (ast.Call, ast.keyword, ast.Dict, ast.FormattedValue)


def compare_guessed(pair: Pair, guess: Guess) -> Iterator[Difference]:
    attribute = guess.attribute
    if may_be_set_by_name(pair.target.text_of(attribute.module), attribute.name):
        return
    for statement in pair.draft.file.statements_at(guess.line)[-1:]:
        for node, holder, how in _uses(statement, guess):
            found = at(node, how, attribute, "is gone")
            if guess.is_empty:
                if how is How.GONE and not _is_handed_on(statement, node):
                    change = "is now None unless the user sets it"
                    yield at(node, How.RETYPED, attribute, change, "the code counts on a value")
            elif guess.holder:
                if _may_hold(pair, holder, attribute.owner.name):
                    yield found._replace(receiver=attribute.owner.name)
            elif how is not How.UNREAD and not pair.draft.is_unrelated(holder):
                known = pair.base.upstream(pair.draft, node)
                yield found._replace(
                    symbol=known.target if known else attribute, is_extinct=not known
                )


def _uses(statement: ast.AST, guess: Guess) -> Iterator[tuple[ast.expr, ast.expr, How]]:
    """Each with the object that it is on, and with what a loss would do to it."""
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(holder, name, ast.Load()):
                how = How.GONE
            case ast.Attribute(holder, name, ast.Store()):
                how = How.GONE if isinstance(statement, ast.AugAssign) else How.UNREAD
            case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str(name)), *default]):
                how = How.DEFAULTED if default else How.GONE
            case _:
                continue
        is_meant = name == guess.attribute.name and guess.holder in ("", last_name(holder))
        if is_meant and holder.end_lineno == guess.line:
            yield node, holder, how


def _is_handed_on(statement: ast.AST, value: ast.AST) -> bool:
    holders = (node for node in ast.walk(statement) if isinstance(node, _CARRIERS))
    return any(value in ast.iter_child_nodes(holder) for holder in holders)


def _may_hold(pair: Pair, holder: ast.expr, cls: str) -> bool:
    """The checker loses a type on the target where, say, a base class no longer imports."""
    old = pair.base.type_of(pair.draft, holder)
    if not old.present:
        return True
    return old.is_only(cls) and not pair.target.type_of(pair.draft, holder).present
