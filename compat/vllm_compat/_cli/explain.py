"""``vllm-compat explain``."""

from __future__ import annotations

import argparse
import difflib
from typing import Any

from vllm_compat._cli._describe import about_vllm, add_release_option, record, subject_for
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json, print_table
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError, shown
from vllm_compat._select.selection import select


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a patch id, as 'list' shows it")
    add_release_option(parser)
    add_pack_option(parser)


def _name_of(code: object) -> str:
    if isinstance(code, Target):
        return str(code)
    name = getattr(code, "__qualname__", None)
    return f"{code.__module__}:{name}" if name else shown(code)


def _variant(variant: Variant, selected: bool) -> dict[str, Any]:
    return {
        "action": variant.action,
        "target": str(variant.target),
        "package": variant.package,
        "versions": str(variant.versions),
        "implementation": _name_of(variant.implementation),
        "selected": selected,
    }


def run(args: argparse.Namespace) -> int:
    subject = subject_for(args.vllm)
    selections = {s.patch.id: s for s in select(packs_of(args), subject)}
    if args.id not in selections:
        similar = difflib.get_close_matches(args.id, selections, n=1)
        hint = f"Did you mean {similar[0]}?" if similar else "'vllm-compat list' shows the ids."
        raise CompatError(f"There is no patch {shown(args.id)}. {hint}")
    selection = selections[args.id]
    patch = selection.patch
    data = {
        **record(selection),
        "vllm": about_vllm(subject),
        "declared_in": f"{patch.module}, line {patch.line}",
        "order": patch.order,
        "collective": patch.collective,
        "probe": patch.probe_function and _name_of(patch.probe_function),
        "variants": [_variant(v, v in selection.variants) for v in patch.variants],
    }
    if args.json:
        print_json(data)
        return 0
    rows = [
        ("why", patch.why),
        ("state", f"{selection.state}: {selection.reason}"),
        ("gate", data["when"] or "none"),
        ("remove when", patch.removal),
        ("upstream", patch.upstream or "no link"),
        ("declared in", data["declared_in"]),
        ("probe", data["probe"] or "none"),
        ("ranks", "all or none" if patch.collective else "independent"),
    ]
    for variant in data["variants"]:
        mark = " (selected)" if variant["selected"] else ""
        rows.append((variant["action"], variant["target"]))
        rows.append(("", f"on {variant['package']} {variant['versions']}{mark}"))
        rows.append(("", f"with {variant['implementation']}"))
    print_table(("patch", patch.id), rows)
    return 0
