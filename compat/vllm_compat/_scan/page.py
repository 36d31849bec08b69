"""A scan's report as one HTML file that needs nothing else, not even its script."""

from __future__ import annotations

import base64
import hashlib
import html
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from vllm_compat._contacts.files import Place
from vllm_compat._scan.audit import Row
from vllm_compat._scan.findings import Finding, Kind
from vllm_compat._scan.judge import Cell
from vllm_compat._scan.output import Report
from vllm_compat._static import render

_DIFF_LINES = {"+": "added", "-": "removed", "@": "hunk"}


def _text(text: object) -> str:
    return html.escape(render.plain(str(text)))


def _breakable(text: object) -> str:
    return _text(text).replace(".", ".<wbr>").replace("/", "/<wbr>")


def _asset(name: str) -> tuple[str, str]:
    """Its text, and the hash by which the page's policy allows it and nothing else."""
    text = resources.files("vllm_compat._scan").joinpath(name).read_text(encoding="utf-8")
    return text, f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def as_html(report: Report) -> str:
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    heads = "".join(f"<th>{_text(label)}</th>" for label in report.audit.releases)
    totals = "".join(
        f"<tr><th>{name}</th>{''.join(f'<td>{count}</td>' for count in counts)}</tr>"
        for name, counts in report.totals().items()
    )
    kinds = [(kind.key, f"{kind.value} ({len(found)})") for kind, found in report.sections()]
    verdicts = {cell.verdict for row in report.audit.rows for cell in row.cells.values()}
    ranked = [(v.value, v.value) for v in sorted(verdicts, key=lambda v: -v.rank)]
    releases = [(str(index), label) for index, label in enumerate(report.audit.releases)]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src {style_hash}; script-src {script_hash}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>vllm-compat scan: {_text(report.audit.label)}</title><style>{style}</style></head><body>
<header><div><h1>vllm-compat scan</h1><p>{_text(report.heading)}</p>
<p>{_text(report.summary())}</p>
<p class="hint">The most urgent come first. Open a row for the reason, the next step and upstream's
diff. A dashed verdict is one that the plugin turns off on that release.</p></div>
<table id="totals"><tr><th>vLLM</th>{heads}</tr>{totals}</table></header>
<form id="filters"><label>Search <input id="search" type="search" placeholder="file or target">
</label>{_select("kind", "Finding", kinds)}{_select("verdict", "Verdict", ranked)}
{_select("release", "On release", releases)}<output id="count"></output></form>
<main><table id="grid"><thead><tr><th>Site</th>{heads}</tr></thead>
<tbody>{"".join(_rows(report))}</tbody></table></main>
<script>{script}</script></body></html>
"""


def _select(name: str, label: str, options: Iterable[tuple[str, str]]) -> str:
    listed = "".join(f'<option value="{key}">{_text(text)}</option>' for key, text in options)
    return (
        f'<label>{label} <select id="{name}"><option value="">any</option>{listed}</select></label>'
    )


def _rows(report: Report) -> Iterable[str]:
    """A row for each site, and for each broken import and unread file."""
    about: dict[tuple[Place, str], list[Finding]] = defaultdict(list)
    for finding in sorted(report.findings, key=lambda finding: bool(finding.accepted)):
        about[finding.place, finding.target].append(finding)
    sites = {(row.site.place, row.site.target): row for row in report.audit.rows}
    for key in dict.fromkeys([*about, *sites]):
        yield _row(report, *key, sites.get(key), about[key])


def _row(report: Report, place: Place, target: str, row: Row | None, found: list[Finding]) -> str:
    labels = report.audit.releases
    cells = [_cell(row.cells[label]) if row else _import_cell(label, found) for label in labels]
    kinds = " ".join(
        f"{finding.kind.key}:{index}"
        for finding in found
        for index, label in enumerate(labels)
        if not finding.accepted and label in (finding.releases or labels)
    )
    idiom = row.site.idiom if row else found[0].verdict
    notes = (
        [f"<p>Written by the helper at {_text(row.site.via)}.</p>"] if row and row.site.via else []
    )
    body = "".join([*(_finding(report, finding) for finding in found), *notes])
    return (
        f'<tr data-kinds="{kinds}"><td><details><summary><code>{_breakable(target)}</code>'
        f"<small>{_breakable(place)} · {_text(idiom)}</small></summary>"
        f"{body or '<p>Nothing to do.</p>'}</details></td>{''.join(cells)}</tr>\n"
    )


def _badge(verdict: str, text: str, is_off: bool) -> str:
    classes = f"badge {verdict}{' off' if is_off else ''}"
    return f'<td data-verdict="{verdict}"><span class="{classes}">{text}</span></td>'


def _cell(cell: Cell) -> str:
    note = ", off" if cell.off else ", no-op" if cell.silent else ""
    return _badge(cell.verdict.value, f"{cell.verdict}{note}", bool(cell.off))


def _import_cell(label: str, findings: list[Finding]) -> str:
    for finding in findings:
        if finding.kind is Kind.UNREAD:
            return _badge("unknown", "not scanned", False)
        if label in finding.releases:
            is_off = finding.kind is Kind.OFF
            return _badge("missing", "missing, off" if is_off else "missing", is_off)
    return "<td></td>"


def _finding(report: Report, finding: Finding) -> str:
    where = render.spans(report.audit.releases, finding.releases)
    accepted = f" (accepted by {finding.accepted})" if finding.accepted else ""
    lines = "".join(
        f'<span class="{_DIFF_LINES.get(line[:1], "")}">{_text(line)}\n</span>'
        for line in (finding.diff.split("\n") if finding.diff else ())
    )
    return (
        f"<p><b>{finding.kind.value}{where and f' on {_text(where)}'}{accepted}:</b> "
        f"{_text(finding.detail.rstrip('.'))}. <i>{_text(finding.next_step)}</i></p>"
        f"{lines and f'<pre>{lines}</pre>'}"
    )
