"""Read what a project's files say about its vLLM. None of them is run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from vllm_compat._declare.versions import MAX_LENGTH
from vllm_compat._errors import CompatError
from vllm_compat._fetch.layout import NOT_THE_PRODUCT
from vllm_compat._fetch.settings import parse_toml
from vllm_compat._fetch.source import megabytes, parse_version
from vllm_compat._fetch.tree import PIN_FILES

MAX_FILE_BYTES = 20_000_000

_VERSION = (
    r"v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4}){0,2}(?:\.?(?:a|b|rc|post|dev)\d{1,14})*(?:\+\w{1,40})?)"
)
_CLAUSE = r"(?:===?|[~!<>]=|[<>]) *v?\d[\w.*+!]*"
_REQUIREMENT = re.compile(
    rf"(?<![\w./-])vllm *(?:\[[\w, -]*\] *)?\(?({_CLAUSE}(?: *, *{_CLAUSE})*)", re.IGNORECASE
)
_MENTIONS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"/vllm(?:\.git)?@{_VERSION}",  # vllm @ git+https://host/vllm.git@v0.22.0
        rf"/vllm-{_VERSION}(?:%2B\w+)?(?:-\d+)?(?:-cp|-py|\.tar)",  # A link to a wheel or sdist
        rf"/vllm-(?:openai|cpu|tpu)[\w-]{{0,40}}:{_VERSION}",  # One of vLLM's images
        rf"(?:-b|--branch)[ =]{_VERSION} .{{0,200}}/vllm(?:\.git)?(?!\S)",  # git clone
        rf"\bvllm_(?:project_)?(?:v|version|tag|commit|ref|branch)(?: *= *|:-| )[\"']?{_VERSION}",
    )
]
_COMMENT = re.compile(r"(?<!\S)#.*")
_TOP_ONLY = {"pyproject.toml", "setup.cfg", "setup.py", "uv.lock", "poetry.lock"}
_RECIPE = re.compile(r"(docker|container)file|\.sh$", re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    #: The file that says it.
    place: str
    allowed: SpecifierSet
    #: From one way among others to build or run the plugin, such as a Dockerfile.
    is_recipe: bool = False

    @property
    def version(self) -> Version | None:
        """The only version that is allowed, if there is one."""
        named = {(clause.operator, parse_version(clause.version)) for clause in self.allowed}
        for operator, version in named:
            is_squeezed = operator == ">=" and ("<=", version) in named
            if version and (operator in ("==", "===") or is_squeezed):
                return version
        return None


def pins_in_folder(project: Path) -> Iterator[Pin]:
    for path in [*sorted(project.glob("*")), *sorted(project.glob("*/*"))]:
        place = path.relative_to(project).as_posix()
        folder = place.rpartition("/")[0]
        if not PIN_FILES.search(place) or folder in NOT_THE_PRODUCT or not path.is_file():
            continue
        if path.name.startswith((".#", "._")) or (folder and path.name in _TOP_ONLY):
            continue
        text = read_text(path)
        for allowed in _specifiers(path, text):
            yield from _pins(place, allowed, _is_recipe(folder, path.name))


def pins_in_text(place: str, text: str) -> Iterator[Pin]:
    for allowed in _specifiers_in_text(text):
        yield from _pins(place, allowed, is_recipe=False)


def read_text(path: Path) -> str:
    if not path.is_file():
        return ""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CompatError(f"{path} is over the limit of {megabytes(MAX_FILE_BYTES)}. Pass --base.")
    # Only ASCII matters here, so this also reads the UTF-16 that PowerShell's > writes.
    return path.read_text("ascii", errors="ignore").replace("\0", "")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(path.read_text("utf-8-sig") if read_text(path) else "")
    except (ValueError, RecursionError) as error:
        raise CompatError(f"Cannot read {path}: {error}. Correct it, or pass --base.") from None


def _is_recipe(folder: str, name: str) -> bool:
    if _RECIPE.search(name):
        return True
    return folder not in ("", "requirements", "constraints") and "vllm" not in name.lower()


def _pins(place: str, allowed: str, is_recipe: bool) -> Iterator[Pin]:
    if len(allowed) > MAX_LENGTH:
        return
    with suppress(InvalidSpecifier):
        yield Pin(place, SpecifierSet(allowed, prereleases=True), is_recipe)


def _specifiers(path: Path, text: str) -> Iterator[str]:
    if path.suffix == ".lock":
        for package in _tables(read_toml(path), "package"):
            if package.get("name") == "vllm":
                yield f"=={package.get('version')}"
        return
    yield from _specifiers_in_text(text)
    if path.suffix == ".toml":
        yield from _specifiers_in_tables(read_toml(path))
    bare = _COMMENT.sub("", text).strip()
    if "vllm" in path.name.lower() and re.fullmatch(_VERSION, bare):
        yield f"=={bare}"


def _specifiers_in_text(text: str) -> Iterator[str]:
    code = _COMMENT.sub("", text).replace("\t", " ")
    yield from _REQUIREMENT.findall(code)
    for mention in _MENTIONS:
        for version in mention.findall(code):
            yield f"=={version}"


def _specifiers_in_tables(pyproject: dict[str, Any]) -> Iterator[str]:
    """uv and Poetry also write a requirement as a key with a value."""
    entries = _tables(pyproject, "tool", "uv", "sources", "vllm")
    for dependencies in _tables(pyproject, "tool", "poetry", "dependencies"):
        entries += _tables(dependencies, "vllm") or [{"version": dependencies.get("vllm")}]
    for entry in entries:
        value = str(entry.get("tag") or entry.get("rev") or entry.get("version"))
        if re.fullmatch(_VERSION, value):
            yield f"=={value}"
        elif re.fullmatch(rf"[\^~]{_VERSION}", value):  # Alike while vLLM's major version is 0.
            yield f">={value[1:]},=={Version(value[1:]).major}.{Version(value[1:]).minor}.*"
        elif re.match(_CLAUSE, value):
            yield value


def _tables(table: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    """The table or the list of tables under these keys; none if something else is there."""
    value = lookup(table, *keys)
    values = value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, dict)]


def lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
