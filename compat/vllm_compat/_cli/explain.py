"""``vllm-compat explain``."""

from __future__ import annotations

import argparse
import difflib
from typing import Any

from vllm_compat._cli._describe import about_vllm, add_release_option, record, subject_for
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json, print_table, printable
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.sources import Diff, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError, shown
from vllm_compat._select.environment import Environment
from vllm_compat._select.selection import Selection, select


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
        "over": variant.over,
    }


def _edit(edit: SourceChange, selected: bool) -> dict[str, Any]:
    data = {"package": edit.package, "versions": str(edit.versions), "selected": selected}
    if isinstance(edit, Diff):
        return {"action": "diff", "target": str(edit.path), **data}
    return {"action": "edit", "target": str(edit), **data, "old": edit.old, "new": edit.new}


def _resulting_diff(selection: Selection, others: list[Selection], subject: Environment) -> str:
    """What the patch does to the installed source, after any diffs that it builds on."""
    if selection.state != "selected" or not selection.modules:
        return ""
    own = {selection.patch.id: selection.edits}
    alone = subject.rewrite(own)
    if alone.files:
        return alone.unified()
    rest = {s.patch.id: s.edits for s in others if s.modules and s.gate is None}
    names = list(rest | own)
    earlier = {name: rest[name] for name in names[: names.index(selection.patch.id)]}
    below = subject.rewrite(earlier).files
    steps = []
    for path, file in subject.rewrite(earlier | own).files.items():
        steps.append(file._replace(before=below[path].after) if path in below else file)
    return "".join(step.unified() for step in steps)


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
        "edits": [_edit(edit, edit in selection.edits) for edit in patch.edits],
        "diff": _resulting_diff(selection, list(selections.values()), subject),
    }
    if args.json:
        print_json(data)
        return 0
    reason, *more = selection.reason.split("\n")
    rows = [
        ("why", patch.why),
        ("state", f"{selection.state}: {reason}"),
        *(("", line) for line in more),
        ("gate", data["when"] or "none"),
        ("remove when", patch.removal),
        ("upstream", patch.upstream or "no link"),
        ("declared in", data["declared_in"]),
        ("probe", data["probe"] or "none"),
        ("ranks", "all or none" if patch.collective else "independent"),
    ]
    if patch.required or patch.optional:
        rows.append(("if it does not fit", "fails" if patch.required else "stands down"))
    for variant in (*data["variants"], *data["edits"]):
        mark = " (selected)" if variant["selected"] else ""
        rows.append((variant["action"], variant["target"]))
        rows.append(("", f"on {variant['package']} {variant['versions']}{mark}"))
        if "implementation" in variant:
            over = f", on top of {variant['over']}" if variant["over"] else ""
            rows.append(("", f"with {variant['implementation']}{over}"))
    rows += [("skips", path) for path in data["skipped_files"]]
    print_table(("patch", patch.id), rows)
    if data["diff"]:
        print("", *map(printable, data["diff"].rstrip("\n").split("\n")), sep="\n")
    return 0
