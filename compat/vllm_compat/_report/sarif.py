"""As SARIF 2.1.0, with the properties that GitHub's code scanning reads."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from vllm_compat._audit.result import Audit
from vllm_compat._contacts.files import Place
from vllm_compat._report import data, escaping, wording
from vllm_compat._report.groups import Level, Section, sections
from vllm_compat._report.quoting import PluginLines, clipped
from vllm_compat._rules._finding import FindingKind

#: Code scanning keeps no more. With messages this short, they stay under its 10 MB too.
MAX_RESULTS = 5000
_MAX_MESSAGE = 1000
_RULES = {
    "crash": "Code that uses vLLM raises an error on this release.",
    "no-op": "A patch or an override no longer has any effect, and nothing says so.",
    "unread": "This code could not be read, so nothing is known about it.",
    "changed": "Upstream has changed the code that a patch replaces or wraps.",
    "unknown": "The source does not show whether this still works.",
    "misfit": "A replacement cannot take one of upstream's calls, on the base either.",
    "obsolete": "A declared patch's removal condition holds.",
    "stale": "Upstream imports the patched name, and can so keep the unpatched object.",
    "rival": "Two sites patch one target, so that their order decides.",
    "note": "Something about a declared patch as a whole, such as its ranges or its lock.",
}
_HELP = "The message gives the next step. `vllm-compat scan --detail` shows upstream's change."


class Alert(NamedTuple):
    rule: str
    level: Level
    place: Place
    message: str
    #: With no line and no release, so that it is the same alert after an edit or an upgrade.
    identity: tuple[str, ...]


def render(audit: Audit, detail: bool) -> str:
    found = sections(audit)
    alerts = sorted(_alerts(audit, found), key=lambda alert: alert.level != "error")
    remarks = [wording.heading(audit), *wording.closing(audit, found)]
    if len(alerts) > MAX_RESULTS:
        remarks.append(f"Only the {MAX_RESULTS:,} most urgent of {len(alerts):,} are listed.")
    notifications = [{"level": "note", "message": _message(text)} for text in remarks if text]
    driver = {
        "name": "vllm-compat",
        "version": metadata.version("vllm-compat"),
        "rules": [_rule(name, meaning) for name, meaning in _RULES.items()],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": list(islice(_results(alerts, PluginLines(audit)), MAX_RESULTS)),
        "properties": {"covered": data.covered(audit)},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(name: str, meaning: str) -> dict[str, Any]:
    text = {"text": meaning}
    return {"id": name, "shortDescription": text, "fullDescription": text, "help": {"text": _HELP}}


def _alerts(audit: Audit, found: list[Section]) -> Iterator[Alert]:
    for group in (group for section in found for group in section.groups):
        for finding in group.findings:
            if finding.accepted or finding.kind is None or finding.kind is FindingKind.OFF:
                continue
            alone = group.of([finding])
            [effect] = alone.effects()
            parts = f"{alone.headline}.", effect.reason, effect.code, effect.next_step
            identity = finding.patch, finding.target, finding.label, finding.fingerprint
            message = " ".join(filter(None, parts))
            yield Alert(finding.kind.key, group.level, finding.place, message, identity)
    for note in audit.notes:
        level, identity_of_note = wording.note_level(audit, note), (note.patch, note.kind)
        yield Alert("note", level, note.place, wording.note_text(note), identity_of_note)


def _results(alerts: list[Alert], lines: PluginLines) -> Iterator[dict[str, Any]]:
    seen = Counter[str]()
    for alert in alerts:
        place = alert.place
        key = json.dumps([alert.rule, place.file, *alert.identity])
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        seen[digest] += 1
        uri = quote(lines.path_in_repository(place), errors="surrogateescape")
        region = {"startLine": max(place.line, 1), "endLine": max(place.line, 1), "startColumn": 1}
        region["endColumn"] = len(lines.whole(place)) + 1
        yield {
            "ruleId": alert.rule,
            "level": alert.level,
            "message": _message(alert.message),
            "locations": [
                {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
            ],
            "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
        }


def _message(text: str) -> dict[str, str]:
    """SARIF reads braces as placeholders, and ``[text](target)`` as a link."""
    text = clipped(escaping.plain(text), _MAX_MESSAGE)
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
