"""What is settled on every release from the oldest on, those still to come included."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.worlds import by_version, exact
from vllm_compat._contacts.files import Plugin
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._fix import names
from vllm_compat._fix.text import Document
from vllm_compat._fix.timeline import Timeline, renumbered
from vllm_compat._resolve.scopes import last_name
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import split, symbol

_NUMBER = re.compile(r"""["'=<>(]v?(\d{1,2})(?:\.|, ?)(\d{1,3})(?:(?:\.|, ?)(\d{1,2}))?(?!\d)""")
_ABOUT_RELEASES = re.compile(r"(?i)vers|release|vllm")


class Foresight:
    """The plugin is traced on the tracked releases, and under each number that it mentions.

    So a branch for a release that is not out yet is seen to run.
    """

    def __init__(self, plugin: Plugin, timeline: Timeline) -> None:
        oldest = timeline.centre.version
        if oldest is None:
            raise CompatError(
                f"{timeline.centre.label} does not say which release it is. Give --oldest a "
                "version, or set VCOMPAT_VLLM_VERSION."
            )
        self.oldest, self._timeline, self.real = oldest, timeline, timeline.onwards
        numbers = {*timeline.versions, *_mentioned(plugin, oldest)}
        numbers -= {release.version for release in self.real}
        self.current = [*self.real, *(self._under(n) for n in sorted(numbers) if n > oldest)]
        past = [self._under(number) for number in sorted(numbers) if number < oldest]
        self.survey = Survey(plugin, [*self.current, *past])
        self._now = sum(map(exact, range(len(self.current))))
        self._blind = sum(map(by_version, range(len(self.current))))
        self._past = self.survey.worlds.exact & ~self._now

    def _under(self, number: Version) -> Release:
        before = [release for release in self.real if (release.version or number) < number]
        return renumbered(before[-1] if before else self.real[0], number)

    def outcome(self, document: Document, test: ast.expr) -> bool | None:
        """What a test always gives, if that is so because of the release. Otherwise None."""
        true, false = sides_of(self.survey, test)
        if bool(true & self._now) == bool(false & self._now):
            return None
        outcome = bool(true & self._now)
        opposite = false if outcome else true
        if not opposite & (self._past | self._blind) or _hangs_on_caller(document, test):
            return None
        if not opposite & self._past:  # It is a feature test.
            asked = list(self._asked_for(document, test))
            # Through a variable or a helper, what is asked for cannot be seen here.
            if not asked or not all(map(self._has_turned, asked)):
                return None
        return outcome

    def _asked_for(self, document: Document, test: ast.expr) -> Iterator[Target]:
        for node in ast.walk(test):
            match last_name(node), getattr(node, "args", None):
                case "hasattr" | "getattr", [owner, ast.Constant(str(name)), *_]:
                    for dotted in names.meanings(self.survey, document, owner):
                        yield split(f"{dotted}.{name}", *self.real)
                case "find_spec", [ast.Constant(str(name))]:
                    yield Target(name)

    def presence(self, target: Target) -> bool | None:
        """True if all the releases have it, and False if none does."""
        answers = {symbol(release, target).exists for release in self.real}
        return answers.pop() if len(answers) == 1 else None

    def _has_turned(self, target: Target) -> bool:
        """Whether the answer is vLLM's own, and was once another, so that the test is for that."""
        owners = (symbol(release, target.owner) for release in self.real if target.path)
        if any(owner.is_defined and not owner.is_a("module", "class") for owner in owners):
            return False
        now = self.presence(target)
        return now is not None and self.ever(target, exists=not now)

    def awaits_any(self, targets: Iterable[Target]) -> bool:
        """A name that no release ever had is one that the plugin expects of a coming one."""
        for target in targets:
            if self.presence(target) is False and not self.ever(target, exists=True):
                return True
        return False

    def ever(self, target: Target, *, exists: bool) -> bool:
        """Whether an older release had the name, or lacked it. Of a checkout, that is assumed."""
        for release in self._timeline.outwards(self.real[0], are_later=False):
            if release and symbol(release, target).exists is exists:
                return True
        return not self._timeline.is_published


def sides_of(survey: Survey, test: ast.expr) -> tuple[int, int]:
    """The worlds in which a test may have been true, and those in which it may have been false."""
    true = false = 0
    for value, worlds in survey.trace.tested.get(test, ()):
        may, may_not = objects.truth(survey.program.frame_outside(), value)
        true, false = true | may & worlds, false | may_not & worlds
    return true, false


def _mentioned(plugin: Plugin, oldest: Version) -> Iterator[Version]:
    """The numbers at which a test may change its answer, and the two ends of time."""
    found = {(*oldest.release, 0, 0)[:3], (0, 0, 1), (oldest.major, 999, 0), (999, 0, 0)}
    for file in plugin.files:
        for line in filter(_ABOUT_RELEASES.search, file.lines):
            for parts in _NUMBER.findall(line):
                found.add(tuple(int(part or 0) for part in parts))
    for major, minor, micro in found:
        if major <= oldest.major + 1 or major == 999:
            yield Version(f"{major}.{minor}.{micro}")
            if (major, minor, micro) >= oldest.release:
                yield Version(f"{major}.{minor}.{micro + 1}")


def _hangs_on_caller(document: Document, test: ast.expr) -> bool:
    """The trace knows only some of the values that a parameter, or ``self``, can have."""
    words = names.words_in(test)
    around = names.functions_around(document, test)
    return any(not words.isdisjoint(names.parameters_of(function)) for function in around)
