"""What a removal leaves unused. Imports go with it, and helpers and files are listed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

from vllm_compat._contacts.files import Place, Plugin, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._fix import names
from vllm_compat._fix.draft import reparsed
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import is_docstring

_WORD = re.compile(r"\w+")


def with_imports(survey: Survey, document: Document, edits: list[TextEdit]) -> list[TextEdit]:
    """These edits, and the removal of the imports that only the removed code used."""
    try:
        pruned = Document(reparsed(document.file, document.edited(0, len(document.text), edits)))
    except SyntaxError:  # Applying them fails in the same way, and says so.
        return edits
    idle = _mentioned(document.file.tree) - _mentioned(pruned.file.tree)
    removals = {}
    for node in names.imports_in(pruned.file.tree):
        gone = [alias for alias in node.names if names.bound_by(alias) in idle]
        gone = [alias for alias in gone if _may_go(survey, pruned, node, alias)]
        if gone and pruned.stands_alone(node):
            removals[node] = gone
    if not removals:
        return edits
    whole = {node for node, gone in removals.items() if len(gone) == len(node.names)}
    more = [_without(pruned, node, whole) for node in whole]
    for node in removals.keys() - whole:
        more += pruned.without_items(node.names, removals[node])
    return list(_difference(document.text, pruned.edited(0, len(pruned.text), more)))


def _without(document: Document, node: ast.stmt, going: set[names.ImportNode]) -> TextEdit:
    holder = document.parents[node]
    for block in ("body", "orelse", "finalbody"):
        body = getattr(holder, block, [])
        if body[:1] == [node] and going.issuperset(body) and not isinstance(holder, ast.Module):
            return document.put(node, "pass")
    return document.without_lines(node.lineno, node.end_lineno or 0)


def _difference(old: str, new: str) -> Iterator[TextEdit]:
    """By whole lines, so that the others keep their own line ends."""
    before, after = (re.findall(r".*\n|.+", text) for text in (old, new))
    starts = [0, *accumulate(map(len, before))]
    for tag, first, last, start, end in SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal":
            yield TextEdit(starts[first], starts[last], "".join(after[start:end]))


def _mentioned(tree: ast.AST) -> set[str]:
    """Strings count, as ``__all__`` and annotations name things in them."""
    found: set[str] = set()
    todo = [tree]
    for node in todo:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.\[\]|, ]+", str(node.value)):
            is_path = str(node.value).startswith("vllm.")
            found.update(() if is_path else _WORD.findall(str(node.value)))
        elif not is_docstring(node):
            todo += ast.iter_child_nodes(node)
    return found


def _may_go(survey: Survey, document: Document, node: names.ImportNode, alias: ast.alias) -> bool:
    """Not one of the plugin's own modules, which may patch as it loads, and not a re-export."""
    file, name = document.file, names.bound_by(alias)
    full = names.imported_names(survey, file, node)[alias]
    if survey.program.owns(full) or "F401" in file.text_of(node) or alias.asname == alias.name:
        return False
    reached = f"{file.module.rpartition('.')[2]}.{name}"
    for other in survey.plugin.files:
        text = other.text if other.path != file.path else ""
        if name in text:
            exports = {f"{file.module}.{name}", f"{file.module}.*"}
            if reached in text or exports & _imports_of(survey, other):
                return False
    return True


def _imports_of(survey: Survey, file: PluginFile) -> set[str]:
    found: set[str] = set()
    for node in names.imports_in(file.tree):
        found.update(names.imported_names(survey, file, node).values())
    return found


def orphans(before: Plugin, survey: Survey) -> Iterator[tuple[Place, str]]:
    """Code elsewhere may still use them, as tests and entry points do, so they are only listed."""
    old = {file.path: file for file in before.files}
    lost_words: set[str] = set()
    lost_imports: set[str] = set()
    for file in (file for file in survey.plugin.files if file is not old[file.path]):
        lost_words |= _words(old[file.path].tree) - _words(file.tree)
        lost_imports |= _imports_of(survey, old[file.path]) - _imports_of(survey, file)
    texts = {file: file.text for file in survey.plugin.files}
    while idle := _idle_file(survey, texts, lost_imports):
        yield Place(idle.path, 1), "nothing imports this file any more"
        del texts[idle]
        lost_words |= _words(idle.tree)
        lost_imports |= _imports_of(survey, idle)
    for file in texts:
        for node in file.tree.body:
            name = _defined(node)
            users = (other for other, text in texts.items() if name in text)
            if name in lost_words and not any(name in _words(other.tree) for other in users):
                yield Place(file.path, node.lineno), f"nothing uses `{name}` any more"


def _idle_file(survey: Survey, texts: dict[PluginFile, str], lost: set[str]) -> PluginFile | None:
    """One that has lost an import, and that none of these files imports or spells."""
    for file in texts:
        if "." not in file.module or not _leads_to(lost, file):
            continue
        own, spelled = file.module.rpartition(".")[2], rf"[\"']{re.escape(file.module)}\b"
        users = (other for other, text in texts.items() if own in text or file.is_package)
        if not any(
            _leads_to(_imports_of(survey, other), file) or re.search(spelled, texts[other])
            for other in users
        ):
            return file
    return None


def _leads_to(imports: set[str], file: PluginFile) -> bool:
    return any(f"{name}.".startswith(f"{file.module}.") for name in imports)


def _defined(node: ast.stmt) -> str:
    match node:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return getattr(node, "name", "")


def _words(tree: ast.AST) -> set[str]:
    """Every name that the code reads, imports or spells."""
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name) | ast.alias(name):
                found.add(name)
            case ast.Constant(str(text)) if re.fullmatch(r"[\w.:]+", text):
                found.update(_WORD.findall(text))
    return found
