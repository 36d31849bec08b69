"""Infer which vLLM a plugin was written for.

A wrong base hides breaks, as what fails on it is not blamed on the upgrade. So where the plugin
leaves a choice, such as ``vllm>=0.20``, none is made.
"""

from __future__ import annotations

import re
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch.layout import is_project, written_version
from vllm_compat._fetch.local import INSTALLED
from vllm_compat._fetch.pins import Pin, lookup, pins_in_folder, pins_in_text, read_text, read_toml
from vllm_compat._fetch.source import Source, parse_version

#: A plugin's own version is taken for vLLM's only from the release that brought platform plugins.
_FIRST_MINOR = 7
_OWN_VERSION = re.compile(r"""\bversion *= *["']?(\d[\w.+]*)""", re.IGNORECASE)
_PLACES_SHOWN = 2


class InferredBase(NamedTuple):
    version: str
    #: A sentence that gives the version and where it is from.
    reason: str


def infer_base(source: Source) -> InferredBase:
    if source.label == INSTALLED and source.packages:
        pins = _pins_in_metadata(metadata.distribution(source.dist), "its metadata")
        own = parse_version(source.version or "")
    else:
        project = _project_folder(source)
        pins, own = _pins_in_project(project), _own_version(source, project)
    base = _choose(pins, own)
    if base:
        return base
    found = _listed(pins) or "nothing that names a version of vLLM"
    if own:
        found += f"; its own version is {own}"
    raise CompatError(
        f"Cannot tell which vLLM {source.label} was written for. Found {found}. "
        "Pass --base with that release, or with a checkout of vLLM."
    )


def _choose(pins: list[Pin], own: Version | None) -> InferredBase | None:
    ranges = [pin for pin in pins if not pin.version and not pin.is_recipe]
    followed = _followed_release(own)
    declared = [pin for pin in pins if pin.version and not pin.is_recipe]
    if declared:
        return _agreed(declared) if _allows(ranges, declared[0].version) else None

    recipes = [pin for pin in pins if pin.is_recipe and _allows(ranges, pin.version)]
    if recipes:
        like_own = [pin for pin in recipes if followed and followed in pin.allowed]
        return _agreed(like_own or recipes)

    if followed and _allows(ranges, followed):
        return _inferred(followed, f"the plugin's own version, {own}")
    starts = {_start_of_series(pin) for pin in ranges}
    if len(starts) == 1 and (start := starts.pop()):
        return _inferred(start, f"the requirement {_listed(ranges)}")
    return None


def _agreed(pins: list[Pin]) -> InferredBase | None:
    versions = [pin.version for pin in pins if pin.version]
    if len({Version(version.public) for version in versions}) > 1:
        return None
    return _inferred(versions[0], f"the pin in {_places(pins)}")


def _inferred(version: Version, origin: str) -> InferredBase:
    return InferredBase(str(version), f"The base is vLLM {version}, from {origin}.")


def _allows(ranges: list[Pin], version: Version | None) -> bool:
    """Any one range is enough, as each may be for another extra or platform."""
    if version is None:
        return False
    return not ranges or any(version in pin.allowed for pin in ranges)


def _start_of_series(pin: Pin) -> Version | None:
    """The lowest version of a range that stays within one minor release."""
    starts = []
    for clause in pin.allowed:
        if clause.operator in (">=", "~=", "=="):
            starts.append(Version(clause.version.removesuffix(".*")))
    if not starts:
        return None
    start = max(starts)
    following = f"{start.major}.{start.minor + 1}"
    is_wider = any(later in pin.allowed for later in (following, f"{following}.1", "0.9999"))
    return start if start in pin.allowed and not is_wider else None


def _followed_release(own: Version | None) -> Version | None:
    """The release that a plugin which is numbered like vLLM goes with: 0.26.0 for 0.26.0rc1."""
    if own is None or own.major != 0 or own.minor < _FIRST_MINOR:
        return None
    micro = own.micro
    if micro and own.is_devrelease and own.pre is None and own.post is None:
        micro -= 1  # setuptools-scm numbers the commits after 0.26.0 as 0.26.1.devN.
    return Version(f"0.{own.minor}.{micro}")


def _listed(pins: list[Pin]) -> str:
    by_text = defaultdict(list)
    for pin in pins:
        by_text[f"vllm=={pin.version}" if pin.version else f"vllm{pin.allowed}"].append(pin)
    return "; ".join(f"{text} in {_places(same)}" for text, same in by_text.items())


def _places(pins: list[Pin]) -> str:
    places = list(dict.fromkeys(pin.place for pin in pins))
    if len(places) <= _PLACES_SHOWN:
        return " and ".join(places)
    return f"{places[0]} and {len(places) - 1} other files"


def _project_folder(source: Source) -> Path:
    """Given a package or ``src``, it is the checkout around that."""
    if source.digest:  # In the cache, where nothing is around it.
        return source.folder
    folder = source.folder
    while folder.name == "src" or (folder / "__init__.py").is_file():
        if is_project(folder) or (folder / "requirements.txt").is_file() or not folder.name:
            break
        folder = folder.parent
    return folder


def _pins_in_project(project: Path) -> list[Pin]:
    pins = list(pins_in_folder(project))
    # Not an egg-info: in a checkout it can be long out of date.
    for path in (*project.glob("*.dist-info/METADATA"), *project.glob("PKG-INFO")):
        pins += _pins_in_metadata(metadata.PathDistribution(path.parent), path.name)
    return pins


def _pins_in_metadata(distribution: metadata.Distribution, place: str) -> list[Pin]:
    return list(pins_in_text(place, "\n".join(distribution.requires or ())))


def _own_version(source: Source, project: Path) -> Version | None:
    pyproject = read_toml(project / "pyproject.toml")
    written = [
        lookup(pyproject, "project", "version"),
        lookup(pyproject, "tool", "poetry", "version"),
        source.version,
    ]
    for name in ("setup.cfg", "setup.py"):
        written += _OWN_VERSION.findall(read_text(project / name))[:1]
    for name in ("_version.py", "version.py", "__init__.py"):
        for module in sorted([*project.glob(f"*/{name}"), *project.glob(f"src/*/{name}")]):
            written.append(written_version(module))
    for text in written:
        if isinstance(text, str) and parse_version(text):
            return Version(text)
    return None
