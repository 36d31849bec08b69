"""A scan's report as one HTML file that needs nothing else, not even its script."""

from __future__ import annotations

import base64
import hashlib
import html
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from vllm_compat._audit.ranges import spans
from vllm_compat._audit.result import Audit, Row
from vllm_compat._contacts.contact import Site
from vllm_compat._contacts.files import Place
from vllm_compat._report import escaping, wording
from vllm_compat._rules._finding import Finding, FindingKind

_DIFF_LINES = {"+": "added", "-": "removed", "@": "hunk"}


def _text(text: object) -> str:
    return html.escape(escaping.plain(str(text)))


def _breakable(text: object) -> str:
    return _text(text).replace(".", ".<wbr>").replace("/", "/<wbr>")


def _asset(name: str) -> tuple[str, str]:
    """Its text, and the hash by which the page's policy allows it and nothing else."""
    text = resources.files("vllm_compat._report").joinpath(name).read_text(encoding="utf-8")
    return text, f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(audit: Audit, detail: bool) -> str:
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    heads = "".join(f"<th>{_text(label)}</th>" for label in audit.labels)
    totals = "".join(
        f"<tr><th>{name}</th>{''.join(f'<td>{count}</td>' for count in counts)}</tr>"
        for name, counts in wording.totals(audit).items()
    )
    kinds = [(kind.key, f"{kind.value} ({len(found)})") for kind, found in wording.sections(audit)]
    verdicts = {row.verdict(label) for row in audit.rows for label in row.cells}
    ranked = [(v.value, v.value) for v in sorted(verdicts, key=lambda v: -v.rank)]
    releases = [(str(index), label) for index, label in enumerate(audit.labels)]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src {style_hash}; script-src {script_hash}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>vllm-compat scan: {_text(audit.subject)}</title><style>{style}</style></head><body>
<header><div><h1>vllm-compat scan</h1><p>{_text(wording.heading(audit))}</p>
<p>{_text(wording.summary(audit))}</p>
<p class="hint">The most urgent come first. Open a row for the reason, the next step and upstream's
diff. A dashed verdict is one that the plugin turns off on that release.</p></div>
<table id="totals"><tr><th>vLLM</th>{heads}</tr>{totals}</table></header>
<form id="filters"><label>Search <input id="search" type="search" placeholder="file or target">
</label>{_select("kind", "Finding", kinds)}{_select("verdict", "Verdict", ranked)}
{_select("release", "On release", releases)}<output id="count"></output></form>
<main><table id="grid"><thead><tr><th>Site</th>{heads}</tr></thead>
<tbody>{"".join(_rows(audit))}</tbody></table></main>
<script>{script}</script></body></html>
"""


def _select(name: str, label: str, options: Iterable[tuple[str, str]]) -> str:
    listed = "".join(f'<option value="{key}">{_text(text)}</option>' for key, text in options)
    return (
        f'<label>{label} <select id="{name}"><option value="">any</option>{listed}</select></label>'
    )


def _rows(audit: Audit) -> Iterable[str]:
    """A row for each site, and for each broken import and unread file."""
    about: dict[tuple[Place, str], list[Finding]] = defaultdict(list)
    for finding in sorted(audit.findings, key=lambda finding: bool(finding.accepted)):
        about[finding.place, finding.target].append(finding)
    sites = {(row.place, row.target): row for row in audit.rows}
    for key in dict.fromkeys([*about, *sites]):
        yield _row(audit, *key, sites.get(key), about[key])


def _row(audit: Audit, place: Place, target: str, row: Row | None, found: list[Finding]) -> str:
    labels = audit.labels
    cells = [_cell(row, label) if row else _import_cell(label, found) for label in labels]
    kinds = " ".join(
        f"{finding.kind.key}:{index}"
        for finding in found
        for index, label in enumerate(labels)
        if finding.kind and not finding.accepted and label in (finding.releases or labels)
    )
    sites = [site for site in row.contacts.values() if isinstance(site, Site)] if row else []
    idiom = sites[0].idiom if sites else found[0].label if found else ""
    notes = [f"<p>Written by the helper at {_text(s.via)}.</p>" for s in sites[:1] if s.via]
    body = "".join([*(_finding(audit, finding) for finding in found), *notes])
    return (
        f'<tr data-kinds="{kinds}"><td><details><summary><code>{_breakable(target)}</code>'
        f"<small>{_breakable(place)} · {_text(idiom)}</small></summary>"
        f"{body or '<p>Nothing to do.</p>'}</details></td>{''.join(cells)}</tr>\n"
    )


def _badge(verdict: str, text: str, is_off: bool) -> str:
    classes = f"badge {verdict}{' off' if is_off else ''}"
    return f'<td data-verdict="{verdict}"><span class="{classes}">{text}</span></td>'


def _cell(row: Row, label: str) -> str:
    if label not in row.cells:
        return "<td></td>"
    is_silent = any(finding.kind is FindingKind.NO_OP for finding in row.cells[label])
    is_off = label in row.contacts and not (row.contacts[label].reach.may_run or is_silent)
    note = ", off" if is_off else ", no-op" if is_silent else ""
    return _badge(row.verdict(label).value, f"{row.verdict(label)}{note}", is_off)


def _import_cell(label: str, findings: list[Finding]) -> str:
    for finding in findings:
        if finding.kind is FindingKind.UNREAD:
            return _badge("unknown", "not scanned", False)
        if label in finding.releases:
            is_off = finding.kind is FindingKind.OFF
            return _badge("missing", "missing, off" if is_off else "missing", is_off)
    return "<td></td>"


def _finding(audit: Audit, finding: Finding) -> str:
    where = spans(audit.labels, finding.releases)
    heading = finding.kind.value if finding.kind else ""
    accepted = f" (accepted by {finding.accepted})" if finding.accepted else ""
    lines = "".join(
        f'<span class="{_DIFF_LINES.get(line[:1], "")}">{_text(line)}\n</span>'
        for line in (finding.diff.split("\n") if finding.diff else ())
    )
    return (
        f"<p><b>{heading}{where and f' on {_text(where)}'}{accepted}:</b> "
        f"{_text(finding.detail.rstrip('.'))}. <i>{_text(finding.next_step)}</i></p>"
        f"{lines and f'<pre>{lines}</pre>'}"
    )
