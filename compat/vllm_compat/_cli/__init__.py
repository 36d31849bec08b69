"""The ``vllm-compat`` command.

Each command is a module here with ``configure(parser)`` and ``run(args) -> int``. Only the one that
is asked for gets imported, which keeps ``list`` fast and free of the optional dependencies.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import NoReturn

from vllm_compat._errors import CompatError

COMMANDS = {
    "list": "show every patch with its state",
    "explain": "show one patch in full",
    "check": "see whether the declared patches fit a vLLM release, without installing it",
    "lock": "record the upstream code that each patch was reviewed against",
    "history": "show when a symbol appeared, changed, moved and vanished",
    "scan": "find and check the monkey patches of any plugin",
    "fix": "do the mechanical part of an upgrade, or remove what only old releases need",
    "verify": "run each patch's probe on this machine, unpatched and patched",
    "status": "show what is patched in each running vLLM process",
    "doctor": "find what is wrong with this installation",
    "matrix": "show the tracked releases",
    "cache": "show or clear the fetched sources",
}
#: Packs add commands through this entry-point group, with modules of the same shape.
COMMAND_GROUP = "vllm_compat.commands"
_EXTRA_CHECK = {
    "filelock",
    "msgspec",
    "ty",
    "platformdirs",
    "pypi_simple",
    "requests",
    "tokenize_rt",
    "tomli",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CompatError(f"{message}. See '{self.prog} --help'.")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="vllm-compat",
        description="Version-aware monkey patches for vLLM.",
        epilog="Exit status: 0 fine, 1 findings that need action, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("vllm-compat"))
    parser.add_argument("--json", action="store_true", help="print only JSON on stdout")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    wanted = next((word for word in argv if not word.startswith("-")), None)
    modules = {name: f"{__name__}.{name}" for name in COMMANDS}
    if wanted not in modules:
        added = metadata.entry_points(group=COMMAND_GROUP)
        modules = {**modules, **{e.name: e.module for e in added if e.name not in modules}}
    for name, module_name in modules.items():
        summary = COMMANDS.get(name) or (import_module(module_name).__doc__ or "").split("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        if name == wanted:
            module = import_module(module_name)
            command.add_argument(
                "--json",
                action="store_true",
                default=argparse.SUPPRESS,
                help="print only JSON on stdout",
            )
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)


def _run(argv: Sequence[str]) -> int:
    try:
        args = _parse(argv)
        code: int = args.run(args)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_CHECK:
            raise
        raise CompatError(
            f"This command needs the 'check' extra, and {error.name} is not installed. "
            "In the vllm-compat checkout, run: pip install '.[check]'"
        ) from error
    sys.stdout.flush()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    words = [*(sys.argv[1:] if argv is None else argv)]  # Here `list` can be the command's module.
    if isinstance(sys.stdout, io.TextIOWrapper):  # As on stderr: a terminal need not be UTF-8.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(words)
    except BrokenPipeError:
        with contextlib.suppress(OSError):  # Python flushes stdout again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (CompatError, OSError) as error:
        print(f"vllm-compat: {error}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
