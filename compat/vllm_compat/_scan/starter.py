"""A starter pack: `Patch` declarations for the sites that a scan understood."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import groupby

from vllm_compat._declare.target import Target
from vllm_compat._scan.audit import Audit
from vllm_compat._scan.release import Release
from vllm_compat._scan.replacement import installed, style_of
from vllm_compat._scan.sites import Site
from vllm_compat._scan.trace.values import Function, atoms_of
from vllm_compat._scan.trace.worlds import in_vllm
from vllm_compat._static.snapshot import release_in
from vllm_compat._static.verdicts import Verdict

_HEADER = '''"""Starter patches, written by `vllm-compat scan --emit-pack`.

For each patch: fill in the TODOs, and delete the old assignment from the plugin. Then run
`vllm-compat check --pack THIS_MODULE --matrix` and widen the ranges as far as it allows.
"""

from vllm_compat import Patch, released

# TODO: give each patch its own condition, such as exists("module:name"), and delete this one.
UNDECIDED = released(">=9999")
'''
_UNDECLARABLE = {
    "table": "it changes a table",
    "module-swap": "it swaps a module",
    "delete": "it deletes a name",
    "field": "it changes a field",
    "mock": "it is temporary",
}


def starter_pack(audit: Audit) -> str:
    release = release_in(audit.base.source)
    versions = f', versions="=={release}"' if release else ""
    rows = [r for r in audit.rows if all(c.verdict != Verdict.NOT_VLLM for c in r.cells.values())]
    blocks, declared = [_HEADER], set[str]()
    for number, (file, group) in enumerate(groupby(rows, lambda row: row.site.place.file), 1):
        name = f"patch_{number}"
        lines, count = [], len(declared)
        for site in (row.site for row in group):
            origin = _comment(f"{site.place}")
            if why := _obstacle(site, audit.base, declared):
                lines.append(f"{origin} is left out, as {why}: {_comment(site.target)[2:]}")
            else:
                declared.add(site.target)
                lines += [origin, *_declaration(name, site, audit.base, versions)]
        if len(declared) > count:
            slug = re.sub(r"[^A-Za-z0-9.]+", "-", file.removesuffix(".py").replace("/", "."))
            patch_id = f"{slug[-90:].strip('.-') or 'patch'}-{number}"
            arguments = f'"{patch_id}"', 'why="TODO: name the defect."', "remove_when=UNDECIDED"
            lines.insert(0, f"{name} = Patch(\n" + "".join(f"    {a},\n" for a in arguments) + ")")
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _comment(text: str) -> str:
    return f"# {ascii(text)[1:-1]}"


def _obstacle(site: Site, base: Release, declared: set[str]) -> str:
    if not site.is_resolved or not in_vllm(site.target):
        return "its target is not known"
    if site.idiom in _UNDECLARABLE:
        return _UNDECLARABLE[site.idiom]
    if site.target in declared:
        return "its target is declared above"
    if not site.runs(0):
        return "it does not run on the base"
    if not base.find(site.target.rpartition(".")[0]).is_defined:
        return "the base lacks its owner"
    if base.target(site.target) != base.split(site.target):
        return "it changes an instance"
    if not base.find(site.target).is_defined and not _importable(site):
        return "the value that it adds cannot be imported by name"
    return ""


def _importable(site: Site) -> Target | None:
    """Where the replacement can be imported from, if it is there just as it is installed."""
    found = installed(site, 0)
    if len(found) != 1 or found[0].scope.outer or not found[0].name.isidentifier():
        return None
    code, module = found[0], found[0].scope.file.module
    if list(atoms_of(code.scope.names.get(code.name, ()))) != [code]:
        return None
    is_named = all(part.isidentifier() for part in module.split("."))
    is_plain = not (isinstance(code, Function) and code.bound)
    return Target(module, (code.name,)) if is_named and is_plain else None


def _declaration(patch: str, site: Site, base: Release, versions: str) -> Iterator[str]:
    target, source = json.dumps(str(base.split(site.target)), ensure_ascii=False), _importable(site)
    if not base.find(site.target).is_defined:
        yield f'{patch}.add({target}, "{source}"{versions})'
    elif source and (site.idiom == "class-swap" or style_of(site, base) != "wrapper"):
        yield f'{patch}.replace({target}, "{source}"{versions})'
    else:
        yield f"@{patch}.wrap({target}{versions})"
        yield "def _(original):"
        yield '    raise NotImplementedError("TODO: build the replacement here and return it.")\n'
