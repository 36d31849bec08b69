"""What lies on Python's path in front of the installed packages, and hides them."""

from __future__ import annotations

import json
import os
import site
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlparse

from vllm_compat import _settings
from vllm_compat._cli._diagnosis.problem import Problem
from vllm_compat._declare.versions import VLLM, canonical
from vllm_compat._select.installation import from_metadata

_GROUPS = ("vllm.", "vllm_compat.")
_OURS = "vllm-compat"
_EntryPoints = set[tuple[str, str]]


def _path() -> list[str]:
    """This command does not look in the current folder, but `python -m` and scripts there do."""
    return list(dict.fromkeys(map(os.path.realpath, [os.curdir, *sys.path])))


def _checkout(distribution: metadata.Distribution) -> Path | None:
    """The folder of an editable install."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return Path(unquote(urlparse(origin["url"]).path)).resolve()
    return None


def shadows() -> Iterator[Problem]:
    if not from_metadata(VLLM).present:
        return
    distribution = metadata.distribution(VLLM)
    home = _checkout(distribution) or Path(str(distribution.locate_file(VLLM))).resolve()
    fix = "Rename it, take it off PYTHONPATH, or start Python from another folder."
    on_path = PathFinder.find_spec(VLLM, _path())
    if on_path and on_path.origin is None:
        # An editable install's finder is asked only after the path, where any folder will do.
        for folder in filter(Path.is_dir, (Path(entry, VLLM) for entry in _path())):
            cause = (
                f"{folder} has no __init__.py, so Python imports it as an empty package in place "
                f"of the installed vLLM in {home}"
            )
            yield Problem("vllm", cause, fix)
        return
    origins = [spec.origin for spec in (find_spec(VLLM), on_path) if spec and spec.origin]
    for path in dict.fromkeys(Path(o.removesuffix("/__init__.py")).resolve() for o in origins):
        if not path.is_relative_to(home):
            yield Problem("vllm", f"{path} shadows the installed vLLM in {home}", fix)


def early_start() -> Iterator[Problem]:
    """Python runs .pth files in site folders only, and not in those on PYTHONPATH."""
    asking = [name for name in (_settings.DIFFS, _settings.EARLY) if os.environ.get(name)]
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if asking and not any(Path(folder, "vllm_compat.pth").is_file() for folder in folders):
        yield Problem(
            "early",
            f"{asking[0]} is set, but no site folder has vllm_compat.pth, so edits come too late "
            "for the modules that vLLM imports before its plugins",
            "Install vllm-compat into this environment with pip or uv.",
        )


def _entry_points(distribution: metadata.Distribution) -> _EntryPoints:
    return {(e.group, e.name) for e in distribution.entry_points if e.group.startswith(_GROUPS)}


def _declared(checkout: Path) -> _EntryPoints:
    """The entry points that a checkout's pyproject.toml has now."""
    if sys.version_info < (3, 11):
        return set()
    import tomllib

    try:
        project = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8-sig"))["project"]
        groups = project["entry-points"].items()
    except (OSError, ValueError, KeyError):
        return set()
    return {(group, name) for group, names in groups if group.startswith(_GROUPS) for name in names}


def _metadata_folders() -> dict[str, list[Path]]:
    """Each distribution's metadata, in the order in which Python meets it. The first one counts."""
    folders: dict[str, list[Path]] = {}
    for entry in filter(os.path.isdir, _path()):
        for name in os.listdir(entry) if os.access(entry, os.R_OK) else ():
            stem, suffix = os.path.splitext(name)
            if suffix in (".dist-info", ".egg-info"):
                folders.setdefault(canonical(stem.partition("-")[0]), []).append(Path(entry, name))
    return folders


def _listed(entry_points: _EntryPoints) -> str:
    return ", ".join(f"{name} in {group}" for group, name in sorted(entry_points))


def hidden_entry_points() -> Iterator[Problem]:
    for name, folders in _metadata_folders().items():
        first, *others = map(metadata.PathDistribution, folders)
        seen = _entry_points(first)
        behind = {entry for other in others for entry in _entry_points(other)}
        checkout = _checkout(first)
        expected = _declared(checkout) if checkout else set()
        if name == _OURS:
            expected.add(("vllm.general_plugins", _settings.PLUGIN))
        if behind - seen:
            cause = f"{folders[0]} is stale metadata, which hides {_listed(behind - seen)}"
            yield Problem("entry-points", cause, "Delete that folder.")
        elif expected - seen:
            cause = f"{folders[0]} is stale metadata, which lacks {_listed(expected - seen)}"
            yield Problem("entry-points", cause, f"Install {name} again.")
