"""Findings that a project has accepted: by a comment in its code, or in a baseline file."""

from __future__ import annotations

import json
import re
import tokenize
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vllm_compat._contacts.files import Plugin, PluginFile
from vllm_compat._errors import CompatError
from vllm_compat._scan.findings import Finding, Kind

VERSION = 1
MAX_BASELINE_BYTES = 20_000_000
#: No line number and no release, so that an edit above a site or a new release is nothing new.
_FIELDS = ("file", "target", "kind", "verdict", "fingerprint")
_COMMENT = re.compile(r"#\s*vllm-compat:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")

Baseline = Counter[tuple[str, ...]]


def accept_comments(plugin: Plugin, findings: list[Finding]) -> None:
    marked = {file.path: (file, marks) for file in plugin.files if (marks := _marks(file))}
    for finding in findings:
        if finding.place.file in marked and finding.kind is not Kind.UNREAD:
            file, marks = marked[finding.place.file]
            for line in _lines_of(file, finding.place.line) & marks.keys():
                if not marks[line] or marks[line] & {finding.verdict, finding.kind.key}:
                    finding.accepted = "comment"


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
    place, kind = finding.place, finding.kind
    return place.file, finding.target, kind.key, finding.verdict, finding.fingerprint


def _recordable(findings: Iterable[Finding]) -> list[Finding]:
    return [f for f in findings if f.accepted != "comment" and f.kind is not Kind.OFF]


def accept_baseline(baseline: Baseline, findings: list[Finding]) -> int:
    """Mark what the baseline holds, and say how many of its entries are no longer found."""
    left = baseline.copy()
    for finding in _recordable(findings):
        if left[_key(finding)] > 0:
            left[_key(finding)] -= 1
            finding.accepted = "baseline"
    return left.total()


def baseline_of(findings: Iterable[Finding]) -> Baseline:
    return Counter(map(_key, _recordable(findings)))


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
        if data["version"] != VERSION:
            raise refuse(f"is not in format version {VERSION}, which this vllm-compat reads")
        return Counter(tuple(str(entry[name]) for name in _FIELDS) for entry in data["findings"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise refuse("is damaged, or is not a baseline") from None
