"""``vllm-compat lock``"""

from __future__ import annotations

import argparse

from vllm_compat._audit.check import SHELF_LIMIT, lock_of
from vllm_compat._audit.plan import PatchPlan
from vllm_compat._cli._releases import add_release_options, distributions, releases_of
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json
from vllm_compat._errors import CompatError
from vllm_compat._fix.locking import make_lock
from vllm_compat._fix.writing import write_whole
from vllm_compat._report.escaping import plain
from vllm_compat._select.lock import Lock
from vllm_compat._select.packs import Pack
from vllm_compat._upstream.release import open_shelf


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The default is --matrix. Releases that are locked already are kept."
    add_release_options(parser)
    add_pack_option(parser)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and exit with 1 if a lock would change"
    )


def _notes(pack: Pack, lock: Lock) -> list[dict[str, str]]:
    notes = []
    for patch in pack.patches:
        if detail := PatchPlan(patch, lock, []).never_applies({}):
            notes.append({"kind": "never-applies", "patch": patch.id, "detail": detail})
    return notes


def run(args: argparse.Namespace) -> int:
    args.matrix = args.matrix or not (args.vllm or args.others)
    packs = {}
    for pack in packs_of(args):
        if pack.patches and pack.lock_path is None and args.pack:
            raise CompatError(f"The pack {pack.name} has no file to put a lock beside.")
        if pack.patches and pack.lock_path:
            packs[pack.lock_path] = (pack, lock_of(pack))
    if not packs:
        raise CompatError(
            "The packs hold no patch. Name the module that declares them with --pack."
        )
    wanted = distributions([patch for pack, _ in packs.values() for patch in pack.patches])
    with open_shelf(SHELF_LIMIT) as shelf:
        releases = releases_of(args, shelf, wanted)
        # All are made before any is written, so that an error leaves every file as it was.
        locks = {path: make_lock(pack, releases, old) for path, (pack, old) in packs.items()}
    results = []
    notes = [note for path, lock in locks.items() for note in _notes(packs[path][0], lock)]
    for path, lock in locks.items():
        pack, old = packs[path]
        changed = old is None or old.text() != lock.text()
        if changed and not args.check:
            write_whole(path, lock.text().encode("ascii"))
        state = ("out of date" if args.check else "written") if changed else "up to date"
        results.append(
            {"pack": pack.name, "path": str(path), "state": state, "releases": lock.locked}
        )
        if not args.json:
            counts = ", ".join(f"{len(some)} of {dist}" for dist, some in lock.locked.items())
            print(plain(f"{path}: {state} (releases: {counts or 'none'})"))
    if args.json:
        print_json({"locks": results, "notes": notes})
    else:
        for note in notes:
            print(plain(f"{note['kind']}: {note['patch']}: {note['detail']}"))
    return int(any(result["state"] == "out of date" for result in results))
