"""Which files of a source the static tools read, and a digest of them."""

from __future__ import annotations

import hashlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

CODE = (".py", ".pyi")
DIFFS = (".patch", ".diff")
#: Files that can say which vLLM a plugin was written for, by their path in the project.
PIN_FILES = re.compile(
    r"""(^|/)(
        pyproject\.toml | setup\.cfg | setup\.py | (uv|poetry)\.lock
        | [^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)
        | (docker|container)file[^/]* | [^/]+\.dockerfile | install[^/]*\.sh
        | \.?vllm[_-](version|tag|release|commit)[^/.]*(\.(txt|commit))?
        | vllm([_-]lkg)?\.(version|tag)
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}
_CHUNK = 1 << 20


def walk(
    tops: Iterable[Path],
    on_error: Callable[[OSError], None] | None = None,
    skip_link: str | None = None,
) -> Iterator[Path]:
    """The code and diffs below `tops`, also behind links to folders that can be imported.

    Links are followed last, so that a file is found under its real path where it has one.
    """
    waiting = deque(tops)
    seen: set[tuple[str, str]] = set()
    while waiting:
        top = waiting.popleft()
        if top.is_file():
            yield top
            continue
        for found, folders, names in os.walk(top, onerror=on_error):
            folder = Path(found)
            identity = (os.path.realpath(folder), folder.name)
            if identity in seen:
                folders.clear()
                continue
            seen.add(identity)
            folders[:] = sorted(name for name in folders if _holds_source(folder / name))
            for name in folders:
                if name != skip_link and _is_linked_package(folder / name):
                    waiting.append(folder / name)
            for name in sorted(names):
                # Editors leave .#name.py, and macOS ._name.py. Python can import neither.
                if name.endswith(CODE + DIFFS) and not name.startswith((".#", "._")):
                    yield folder / name


def _holds_source(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_SOURCE:
        return False
    if folder.name == "build":
        return any(os.path.exists(place / "__init__.py") for place in (folder, folder.parent))
    return not any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _is_linked_package(folder: Path) -> bool:
    if not (folder.name.isidentifier() and os.path.islink(folder)):
        return False
    leads_back_up = folder.parent.resolve().is_relative_to(folder.resolve())
    return not leads_back_up


def digest(root: Path, tops: Iterable[Path]) -> str:
    """Depends on the files' paths from `root` and on their bytes, and not on where `root` is."""
    total = hashlib.sha256()
    for path in walk(tops):
        content = hashlib.sha256()
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    content.update(chunk)
        total.update(os.fsencode(os.path.relpath(path, root)) + b"\0" + content.digest())
    return total.hexdigest()
