"""What ``holder.name`` may have lost, going by the two words alone."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.hints import Guess, class_named
from vllm_compat._contacts.typed.shims import provides
from vllm_compat._declare.target import Target
from vllm_compat._upstream.defaults import is_left_empty
from vllm_compat._upstream.extinct import last_owner, no_longer_used
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol


class Guesser:
    def __init__(
        self,
        files: Sequence[PluginFile],
        classes: Mapping[str, Target],
        base: Release,
        release: Release,
    ) -> None:
        self._files, self._classes, self._base, self._release = files, classes, base, release

    def guess(self, holder: str, name: str) -> Guess | None:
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
        test = re.compile(rf"\b{name}(\s+is (not )?None|\s+or )")
        lines = (line for file in self._files for line in file.lines if name in line)
        return any(map(test.search, lines))

    def _of_any_class(self, name: str) -> Guess | None:
        if name not in no_longer_used(self._release, self._base):
            return None
        owner = last_owner(self._release, name, self._base)
        return Guess(0, "", owner) if owner and not provides(self._files, name) else None
