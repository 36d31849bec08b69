"""Findings that a project has accepted: by a comment in its code, or in a baseline file."""

from __future__ import annotations

import json
import re
import tokenize
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vllm_compat._contacts.files import Place, Plugin, PluginFile
from vllm_compat._errors import CompatError
from vllm_compat._rules._finding import Finding, FindingKind

VERSION = 1
MAX_BASELINE_BYTES = 20_000_000
#: No line number and no release, so that an edit above a site or a new release is nothing new.
_FIELDS = ("file", "target", "kind", "verdict", "fingerprint")
_COMMENT = re.compile(r"#\s*vllm-compat:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")

Baseline = Counter[tuple[str, ...]]


def accept_comments(plugin: Plugin, findings: list[Finding]) -> None:
    marked = {file.path: (file, marks) for file in plugin.files if (marks := _marks(file))}
    for finding in findings:
        if finding.kind in (None, FindingKind.UNREAD):
            continue
        names = {finding.label, _key(finding)[2], str(finding.through)}
        for place in {finding.place, _site_of(finding)}:
            file, marks = marked.get(place.file, (None, {}))
            for line in _lines_of(file, place.line) & marks.keys() if file else ():
                if not marks[line] or marks[line] & names:
                    finding.accepted = "comment"


def _site_of(finding: Finding) -> Place:
    """A patch answers for its wrapper's call to the original, which has a line of its own."""
    return finding.contact.place if finding.contact else finding.place


def _marks(file: PluginFile) -> dict[int, set[str]]:
    """For each line that a comment applies to, the verdicts and kinds that it is limited to."""
    marks: dict[int, set[str]] = {}
    if any("vllm-compat:" in line for line in file.lines):
        lines = (f"{line}\n" for line in file.lines)
        with suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(lambda: next(lines, "")):
                if token.type == tokenize.COMMENT and (match := _COMMENT.search(token.string)):
                    stands_alone = token.line.lstrip().startswith("#")
                    limits = (match[1] or "").replace(",", " ").split()
                    marks[token.start[0] + stands_alone] = set(limits)
    return marks


def _lines_of(file: PluginFile, line: int) -> set[int]:
    """A formatter may move the comment to the first or last line of a long statement."""
    statements = file.statements_at(line)
    if not statements or hasattr(statements[-1], "body"):
        return {line}
    return {line, statements[-1].lineno, statements[-1].end_lineno or line}


def _key(finding: Finding) -> tuple[str, ...]:
    kind = finding.kind.key if finding.kind else ""
    return _site_of(finding).file, finding.target, kind, finding.label, finding.fingerprint


def _entries(findings: Iterable[Finding]) -> dict[tuple[tuple[str, ...], Place], list[Finding]]:
    """One entry stands for all that is wrong with one line in one way."""
    found = defaultdict(list)
    for finding in findings:
        if finding.accepted != "comment" and finding.kind is not FindingKind.OFF:
            found[_key(finding), _site_of(finding)].append(finding)
    return found


def accept_baseline(baseline: Baseline, findings: list[Finding]) -> int:
    """Mark what the baseline holds, and say how many of its entries are no longer found."""
    left = baseline.copy()
    for (key, _), alike in _entries(findings).items():
        if left[key] > 0:
            left[key] -= 1
            for finding in alike:
                finding.accepted = "baseline"
    return left.total()


def baseline_of(findings: Iterable[Finding]) -> Baseline:
    return Counter(key for key, _ in _entries(findings))


def baseline_text(baseline: Baseline) -> str:
    """One finding to a line, so that changes to it read well in a diff."""
    entries = (json.dumps(dict(zip(_FIELDS, k, strict=True))) for k in sorted(baseline.elements()))
    body = ",".join(f"\n    {entry}" for entry in entries)
    return f'{{\n  "version": {VERSION},\n  "findings": [{body}\n  ]\n}}\n'


def read_baseline(path: Path) -> Baseline:
    def refuse(why: str) -> CompatError:
        return CompatError(f"The baseline {path} {why}. Write a new one with --write-baseline.")

    if not path.is_file():
        raise refuse("does not exist")
    if path.stat().st_size > MAX_BASELINE_BYTES:
        raise refuse(f"is over {MAX_BASELINE_BYTES // 1_000_000} MB")
    try:
        data = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise refuse(
            f"is not a baseline, or is damaged: line {error.lineno}: {error.msg}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise refuse(f"is not a baseline, or is damaged: {error}") from None
    if not isinstance(data, dict) or "version" not in data:
        raise refuse("is not a baseline: it has no 'version'")
    if data["version"] != VERSION:
        raise refuse(f"is not in format version {VERSION}, which this vllm-compat reads")
    if not isinstance(data.get("findings"), list):
        raise refuse("is damaged: it has no list of 'findings'")
    for number, entry in enumerate(data["findings"], 1):
        for name in _FIELDS:
            if not isinstance(entry, dict) or name not in entry:
                line = _line_of_entry(path, number)
                raise refuse(f"is damaged: line {line}: finding {number} has no '{name}'")
    return Counter(tuple(str(entry[name]) for name in _FIELDS) for entry in data["findings"])


def _line_of_entry(path: Path, number: int) -> int:
    text, decoder = path.read_text("utf-8-sig", "replace"), json.JSONDecoder()
    position = text.find("[", text.find('"findings"')) + 1
    with suppress(ValueError):
        for count in range(number):
            if count:
                position = decoder.raw_decode(text, position)[1]
            while text[position : position + 1] in (" ", ",", "\n", "\t"):
                position += 1
    return text.count("\n", 0, position) + 1
