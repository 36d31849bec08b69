"""Selections as plain data, for `list` and `explain`."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from vllm_compat import _settings
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.sources import Diff, SourceChange
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._errors import DeclarationError
from vllm_compat._resolve.diffs import ParsedDiff, read_diff
from vllm_compat._resolve.edits import module_of
from vllm_compat._select.environment import OVERRIDE, Environment, is_tracked
from vllm_compat._select.installation import InstalledVersion, installed, package_folder
from vllm_compat._select.selection import Selection


def add_release_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--vllm", metavar="V", help="answer for this release, not the installed one"
    )


def subject_for(release: str | None) -> Environment:
    if release is not None:
        release_of(release)  # Refuses what is no version.
        return Environment(InstalledVersion(release, "--vllm"))
    found = installed(VLLM)
    # With no vLLM here, VCOMPAT_VLLM_VERSION can only be naming a release.
    return Environment(found if found.version and package_folder(VLLM) is None else None)


def about_vllm(subject: Environment) -> dict[str, Any]:
    found = subject.found(VLLM)
    return {"version": found.version, "source": found.source}


def version_note(subject: Environment) -> str | None:
    found = subject.found(VLLM)
    if not found.present:
        return f"vLLM is not installed. Name a release with --vllm or {_settings.VLLM_VERSION}."
    if found.release is None:
        return f"The version of this vLLM ({found.version or 'none'}) is unknown. {OVERRIDE}."
    if not is_tracked(found.release):
        return (
            f"vLLM {found.version} is not tracked, so no range has been tested on it, and patches "
            f"are matched to its source by fingerprint. {OVERRIDE} to choose by range."
        )
    return None


def _parsed(change: Variant | SourceChange) -> ParsedDiff:
    """Nothing for what is no diff. The patch's reason says so of a file that should be one."""
    if isinstance(change, Diff):
        with contextlib.suppress(DeclarationError):
            return read_diff(change)
    return ParsedDiff((), (), ())


def _targets_of(change: Variant | SourceChange) -> list[str]:
    if isinstance(change, Diff):
        return [module_of(file.path) for file in _parsed(change).files]
    return [str(change.target)]


def record(selection: Selection) -> dict[str, Any]:
    patch = selection.patch
    changes = [*selection.variants, *selection.edits] or patch.changes
    targets = dict.fromkeys(name for change in changes for name in _targets_of(change))
    return {
        "id": patch.id,
        "state": selection.state,
        "reason": selection.reason,
        "why": patch.why,
        "targets": list(targets),
        "remove_when": patch.removal,
        "when": None if patch.when is None else str(patch.when),
        "upstream": patch.upstream,
        "pack": selection.pack.name,
        "required": patch.required,
        "optional": patch.optional,
        "skipped_files": [path for change in changes for path in _parsed(change).skipped],
    }
