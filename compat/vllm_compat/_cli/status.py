"""``vllm-compat status``."""

from __future__ import annotations

import argparse

from vllm_compat._cli._shared import print_json, print_table, printable
from vllm_compat._runtime.fleet import Process, live_processes, name_of, problems


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="give each state's reason")


def _print_engine(peers: list[Process], verbose: bool) -> None:
    states = [{patch["id"]: patch["state"] for patch in peer["patches"]} for peer in peers]
    ids = dict.fromkeys(patch_id for own in states for patch_id in own)
    roles = (f"{p['role']} {'' if p['rank'] is None else p['rank']}".strip() for p in peers)
    rows = [[key, *(str(peer[key]) for peer in peers)] for key in ("pid", "vllm", "digest")]
    rows += [[patch_id, *(own.get(patch_id, "-") for own in states)] for patch_id in ids]
    print_table([f"ENGINE {peers[0]['engine']}", *roles], rows)
    for peer in peers:
        notes = [f"warning: {text}" for text in peer["warnings"]]
        for patch in peer["patches"]:
            notes += [f"warning: {patch['id']}: {text}" for text in patch["warnings"]]
            notes += [f"{patch['id']}: {patch['reason']}"] if verbose else []
        for note in notes:
            print(printable(f"{name_of(peer)}: {note}"))
    print()


def run(args: argparse.Namespace) -> int:
    processes = live_processes()
    found = problems(processes)
    if args.json:
        print_json({"processes": processes, "problems": found})
    elif not processes and not found:
        print("No process of this user runs with vllm-compat. If one should: vllm-compat doctor")
    else:
        for engine in sorted({process["engine"] for process in processes}):
            _print_engine([p for p in processes if p["engine"] == engine], args.verbose)
        count = f"{len(processes)} process{'es' * (len(processes) > 1)}"
        print(printable("\n".join(found)) if found else f"{count}, in agreement.")
    return int(bool(found))
