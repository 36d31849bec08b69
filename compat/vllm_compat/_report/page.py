"""As one HTML file that needs nothing else, not even its script."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Iterable, Iterator
from importlib import resources

from vllm_compat._audit.result import Audit, Row
from vllm_compat._contacts.contact import ContactKind, Site
from vllm_compat._report import escaping, wording
from vllm_compat._report.groups import ChangeGroup, Section, sections
from vllm_compat._report.quoting import PluginLines
from vllm_compat._rules._finding import FindingKind

_DIFF_LINES = {"+": "added", "-": "removed", "@": "hunk"}


def _text(text: object) -> str:
    return html.escape(escaping.plain(str(text)))


def _prose(text: str) -> str:
    return escaping.with_names(text, _text, "<code>{}</code>")


def _asset(name: str) -> tuple[str, str]:
    """Its text, and the hash by which the page's policy allows it and nothing else."""
    text = resources.files("vllm_compat._report").joinpath(name).read_text(encoding="utf-8")
    return text, f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(audit: Audit, detail: bool) -> str:
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    found = sections(audit)
    *others, outcome = wording.closing(audit, found)
    intro = [wording.heading(audit), *others, *map(wording.note_text, audit.notes)]
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src {style_hash}; script-src {script_hash}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>vllm-compat {audit.command}: {_text(audit.subject)}</title>
<style>{style}</style></head><body>
<header><div><h1>vllm-compat {audit.command}</h1>
<p class="outcome {"error" if audit.fails else "ok"}">{_text(outcome)}</p>
{"".join(f"<p>{_prose(line)}</p>" for line in intro if line)}</div>
{"".join(_table(*grid) for grid in wording.grids(audit, found))}</header>
<form id="filters">{_filters(audit, found)}<output id="count"></output></form>
<main>{"".join(_section(section) for section in found)}{_sites(audit)}</main>
<script>{script}</script></body></html>
"""
    # So that it is still what its head says when stdout has another encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _heads(*names: str) -> str:
    return f"<thead><tr>{''.join(f'<th>{_text(name)}</th>' for name in names)}</tr></thead>"


def _table(corner: str, labels: list[str], rows: escaping.Rows) -> str:
    lines = []
    for name, cells in rows.items():
        lines.append(f"<tr><th>{_text(name)}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}")
    table = f"<table>{_heads(corner, *labels)}{'</tr>'.join(lines)}</tr></table>"
    return f'<div class="totals wide">{table}</div>'


def _filters(audit: Audit, found: list[Section]) -> str:
    contacts = [kind for kind in ContactKind if audit.covered[kind]]
    verdicts = {row.verdict(label) for row in audit.rows for label in row.cells}
    verdicts |= {finding.verdict for finding in audit.findings}
    choices = {
        "Section": [(section.key, section.heading) for section in found],
        "Contact": [(kind.value, kind.value) for kind in contacts],
        "Verdict": [(v.value, v.value) for v in sorted(verdicts, key=lambda v: -v.rank)],
        "Release": [(str(index), label) for index, label in enumerate(audit.labels)],
    }
    fields = ['<label>Search <input id="search" type="search" placeholder="file or name"></label>']
    for name, options in choices.items():
        listed = "".join(f'<option value="{key}">{_text(text)}</option>' for key, text in options)
        select = f'<select id="{name.lower()}"><option value="">any</option>{listed}</select>'
        fields.append(f"<label>{name} {select}</label>")
    return "".join(fields)


def _facts(facts: Iterable[tuple[object, ...]]) -> str:
    """What the filters match: each fact has a value for each of the form's lists, in order."""
    return f'data-facts="{" ".join(dict.fromkeys(",".join(map(str, f)) for f in facts))}"'


def _section(section: Section) -> str:
    groups = "".join(_group(group, section) for group in section.groups)
    return f"<section><h2>{_text(section.heading)}</h2>{groups}</section>"


def _group(group: ChangeGroup, section: Section) -> str:
    facts = []
    for finding in group.findings:
        for index, label in enumerate(group.audit.labels):
            if label in finding.releases or not finding.releases:
                facts.append((section.key, finding.through, finding.verdict, index))
    return (
        f"<details {_facts(facts)}{' open' if section.fails else ''}><summary>"
        f'<span class="badge {group.level}">{_text(group.tag)}</span> {_prose(group.title)} '
        f"<small>{wording.count(group.size, 'place')}</small></summary>"
        f"{''.join(_body(group))}</details>\n"
    )


def _body(group: ChangeGroup) -> Iterator[str]:
    if group.upstream:
        yield _diff(group.upstream)
    for effect in group.effects():
        if effect.reason:
            yield f"<h3>{_prose(effect.reason)}</h3>"
        if effect.code:
            yield _diff(effect.code.splitlines())
        yield f"<ul>{''.join(f'<li>{_text(place)}</li>' for place in effect.places)}</ul>"
        if effect.source:
            yield f'<pre class="source">{_text(effect.source)}</pre>'
        if effect.next_step:
            yield f"<p><i>Next:</i> {_prose(effect.next_step)}</p>"
    for diff in group.diffs:
        yield _diff(diff.split("\n"))


def _diff(lines: list[str]) -> str:
    spans = [f'<span class="{_DIFF_LINES.get(x[:1], "")}">{_text(x)}\n</span>' for x in lines]
    return f"<pre>{''.join(spans)}</pre>"


def _sites(audit: Audit) -> str:
    """Every patch on every release, those that are fine too."""
    if not audit.rows:
        return ""
    lines = PluginLines(audit)
    rows = "".join(_row(audit, row, lines.name(row.place)) for row in audit.rows)
    return (
        '<section><h2>Every patch</h2><p class="hint">A dashed verdict is one that the plugin '
        f'turns off on that release.</p><div class="wide"><table id="grid">'
        f"{_heads('Patch', *audit.labels)}<tbody>{rows}</tbody></table></div></section>"
    )


def _row(audit: Audit, row: Row, place: str) -> str:
    about = [row.patch, place]
    for site in list(row.contacts.values())[:1]:
        if isinstance(site, Site):
            about += [site.idiom.value, f"through {site.via}" if site.via else ""]
    facts = []
    for index, label in enumerate(audit.labels):
        if label in row.cells:
            facts.append(("", ContactKind.PATCH, row.verdict(label), index))
    return (
        f"<tr {_facts(facts)}><td><code>{_text(row.target)}</code>"
        f"<small>{_text(' · '.join(filter(None, about)))}</small></td>"
        f"{''.join(f'<td>{_verdict(row, label)}</td>' for label in audit.labels)}</tr>\n"
    )


def _verdict(row: Row, label: str) -> str:
    if label not in row.cells:
        return ""
    verdict = row.verdict(label)
    tone = "error" if verdict.is_break else verdict.value
    if any(finding.kind is FindingKind.NO_OP for finding in row.cells[label]):
        return f'<span class="badge {tone}">{verdict}, no-op</span>'
    if label in row.contacts and not row.contacts[label].reach.may_run:
        return f'<span class="badge {tone} off">{verdict}, off</span>'
    return f'<span class="badge {tone}">{verdict}</span>'
