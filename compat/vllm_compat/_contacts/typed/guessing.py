"""What ``holder.name`` may have lost, going by the two words alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.outline import words_of
from vllm_compat._contacts.typed.shims import provides
from vllm_compat._declare.target import Target
from vllm_compat._upstream.defaults import is_left_empty
from vllm_compat._upstream.extinct import last_owner, no_longer_used
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

_ASKED = re.compile(r"""getattr\(\s*(?:\w+\.)*(\w+),\s*["'](\w+)["']""")


class Guess(NamedTuple):
    """``….model_config.name``, where `ModelConfig` has lost that name."""

    line: int
    #: Empty where all of vLLM has lost it, so that it does not matter what the object is.
    holder: str
    attribute: Target
    #: The class still has it, but vLLM leaves it at None.
    is_empty: bool = False


def class_named(variable: str, classes: Mapping[str, Target]) -> Target | None:
    return classes.get(variable.replace("_", ""))


class Guesser:
    def __init__(
        self,
        files: Sequence[PluginFile],
        classes: Mapping[str, Target],
        base: Release,
        release: Release,
    ) -> None:
        self._files, self._classes, self._base, self._release = files, classes, base, release
        self._guess, self._of_any_class = cache(self._first_guess), cache(self._extinct)

    def guesses(self, file: PluginFile) -> list[Guess]:
        guesses, text = set(), file.text
        for match in _ASKED.finditer(text):
            if found := self._guess(match[1], match[2]):
                guesses.add(found._replace(line=text.count("\n", 0, match.end(1)) + 1))
        for chain in words_of(text, dotted=True):
            for pair in pairwise(chain.split(".")) if "." in chain and "_" in chain else ():
                if found := self._guess(*pair):
                    numbers = (at for at, line in enumerate(file.lines, 1) if chain in line)
                    guesses.update(found._replace(line=number) for number in numbers)
        return sorted(guesses)

    def _first_guess(self, holder: str, name: str) -> Guess | None:
        cls = class_named(holder, self._classes) if name else None
        return (cls and self._of_class(holder, cls, name)) or self._of_any_class(name)

    def _of_class(self, holder: str, cls: Target, name: str) -> Guess | None:
        release, attribute = self._release, Target(cls.module, (*cls.path, name))
        if not symbol(release, cls).is_defined:
            return None
        now = symbol(release, attribute)
        if now.is_gone:
            home = min(symbol(self._base, attribute).homes, default=None)
            return home and Guess(0, holder, home)
        for home in now.homes if now.is_field else ():
            if is_left_empty(release, home, self._base) and not self._expects_none(name):
                return Guess(0, holder, home, is_empty=True)
        return None

    def _expects_none(self, name: str) -> bool:
        """Also by a comparison with the class's default."""
        test = re.compile(rf"\b{name}(\s+is (not )?None|\s+or )|[=!]= [A-Z]\w+\.{name}\b")
        return any(test.search(file.text) for file in self._files if name in file.text)

    def _extinct(self, name: str) -> Guess | None:
        users = self._users.get(name, ())
        if not users or any(provides(file, name) for file in users):
            return None
        owner = last_owner(self._release, name, self._base)
        return owner and Guess(0, "", owner)

    @cached_property
    def _users(self) -> dict[str, list[PluginFile]]:
        """For each attribute that vLLM no longer uses, the plugin's files with that word."""
        unused, found = no_longer_used(self._release, self._base), defaultdict(list)
        for file in self._files:
            for name in words_of(file.text) & unused:
                found[name].append(file)
        return dict(found)
