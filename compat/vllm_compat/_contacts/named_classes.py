"""Collect the texts by which a plugin has vLLM load one of its own classes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed.spans import end_of, matches_in, nodes_around, start_of
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.release import Release

_QUOTED = re.compile(rb"""(?<=["'])(vllm(?:\.[a-z_]\w*)+)[.:]([A-Z]\w+)(?=["'])""")
#: These take a name that they need. Elsewhere a string may be a message, a key or a feature test.
_LOADERS = {"import_module", "__import__", "resolve_obj_by_qualname", "resolve_name"}
_LOADERS |= {"register_backend", "register_model"}
_SETTINGS = {"cls", "class", "communicator", "wrapper"}


@dataclass(frozen=True, kw_only=True)
class NamedClass(Contact):
    """As in ``worker_cls = "vllm.v1.worker.gpu_worker.Worker"``."""

    kind = ContactKind.IMPORT


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    for file, line, text, target in _loaded(survey):
        reach = survey.reach_of(file, text, release)
        if reach.may_run and not survey.supplies(release, target.dotted):
            place = Place(file.path, line)
            yield NamedClass(place=place, name=target.dotted, target=target, reach=reach)


@lru_cache(maxsize=1)
def _loaded(survey: Survey) -> list[tuple[PluginFile, int, ast.Constant, Target]]:
    """These are the same for every release."""
    found = []
    for file in survey.plugin.files:
        if '"vllm.' not in file.text and "'vllm." not in file.text:
            continue
        for line, match, path in matches_in(file, "vllm.", _QUOTED):
            text = path[-1] if path else None
            if isinstance(text, ast.Constant) and is_loaded(survey, file, text):
                found.append((file, line, text, Target(match[1].decode(), (match[2].decode(),))))
    return found


def is_loaded(survey: Survey, file: PluginFile, text: ast.Constant) -> bool:
    """It is given to a loader, or to a setting or a hook that vLLM loads a class by."""
    path = nodes_around(file.tree, start_of(text), end_of(text))[:-1]
    names = [node.name for node in path if isinstance(node, DefNode)][-1:]
    match next((node for node in reversed(path) if not isinstance(node, ast.IfExp)), None):
        case ast.Call(called) if last_name(called) in _LOADERS:
            return not survey.catches(file, text, "ImportError")
        case ast.Assign([target]) | ast.AnnAssign(target):
            names.append(last_name(target))
        case ast.keyword(str(name)):
            names = [name]
        case ast.Return():
            pass
        case _:
            return False
    return any(_SETTINGS.intersection(name.lower().split("_")) for name in names)
