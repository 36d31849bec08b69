"""A starter pack: `Patch` declarations for the sites that a scan understood."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import groupby

from vllm_compat._audit.scan import Scan
from vllm_compat._contacts.contact import Idiom, PatchContact, Site, StraySite
from vllm_compat._declare.target import Target
from vllm_compat._rules.body import style_of
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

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


def starter_pack(scan: Scan) -> str:
    base = scan.base
    versions = f', versions="=={base.version}"' if base.version else ""
    sites = [site for site in scan.scene(base).contacts if isinstance(site, Site)]
    sites = [site for site in sites if not (isinstance(site, StraySite) and site.is_foreign)]
    blocks, declared = [_HEADER], set[str]()
    for number, (file, group) in enumerate(groupby(sites, lambda site: site.place.file), 1):
        name = f"patch_{number}"
        lines, count = [], len(declared)
        for site in group:
            origin = _comment(f"{site.place}")
            if why := _obstacle(site, base, declared):
                lines.append(f"{origin} is left out, as {why}: {_comment(site.name)[2:]}")
            elif isinstance(site, PatchContact):
                declared.add(site.name)
                lines += [origin, *_declaration(name, site, base, versions)]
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
    if not isinstance(site, PatchContact):
        return "its target is not known"
    if site.idiom in _UNDECLARABLE:
        return _UNDECLARABLE[site.idiom]
    if site.name in declared:
        return "its target is declared above"
    if not site.reach.may_run:
        return "it does not run on the base"
    if not symbol(base, site.target.owner).is_defined:
        return "the base lacks its owner"
    if site.is_on_instance:
        return "it changes an instance"
    if not symbol(base, site.target).is_defined and not _importable(site):
        return "the value that it adds cannot be imported by name"
    return ""


def _importable(site: PatchContact) -> Target | None:
    return site.replacements[0].home if len(site.replacements) == 1 else None


def _declaration(patch: str, site: PatchContact, base: Release, versions: str) -> Iterator[str]:
    target, source = json.dumps(str(site.target), ensure_ascii=False), _importable(site)
    if not symbol(base, site.target).is_defined:
        yield f'{patch}.add({target}, "{source}"{versions})'
    elif source and (site.idiom is Idiom.CLASS_SWAP or style_of(site, base) != "wrapper"):
        yield f'{patch}.replace({target}, "{source}"{versions})'
    else:
        yield f"@{patch}.wrap({target}{versions})"
        yield "def _(original):"
        yield '    raise NotImplementedError("TODO: build the replacement here and return it.")\n'
