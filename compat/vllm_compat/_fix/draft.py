"""A plugin with edits that are not written yet."""

from __future__ import annotations

import ast
import difflib
import io
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from importlib.util import decode_source
from pathlib import Path

from vllm_compat._contacts.files import Place, Plugin, PluginFile
from vllm_compat._errors import CompatError
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._fix.writing import write_whole
from vllm_compat._rules._finding import Finding


@dataclass(eq=False)
class Mend:
    """Edits to one file that are made together or not at all."""

    place: Place
    #: Reads on from the place, as in "imports x from y".
    what: str
    edits: list[TextEdit]
    findings: list[Finding] = field(default_factory=list)
    #: The fixer's file gives it its name.
    fixer: str = ""


class Unusable(Exception):
    """Edits to one file could not be made."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(why)
        self.path = path


class EditedPlugin:
    """Only files inside `folder` can be changed. One that a link leads out of it stays as it is."""

    def __init__(self, plugin: Plugin, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._plugin = replace(plugin, gaps=list(plugin.gaps))
        self._documents: dict[str, Document] = {}
        self._files = {file.path: file for file in plugin.files}
        #: For each changed file, its bytes on disk and its new ones.
        self.changes: dict[str, tuple[bytes, bytes]] = {}

    def plugin(self) -> Plugin:
        """For one scan, which adds its own gaps to it."""
        return replace(self._plugin, files=list(self._files.values()), gaps=list(self._plugin.gaps))

    def document(self, path: str) -> Document:
        if path not in self._documents:
            self._documents[path] = Document(self._files[path])
        return self._documents[path]

    def location(self, path: str) -> Path:
        return Path(os.path.realpath(self._plugin.locations[path]))

    def may_change(self, path: str) -> bool:
        return path in self._files and self.location(path).is_relative_to(self.folder)

    def with_mends(self, mends: Iterable[Mend]) -> EditedPlugin:
        edits: dict[str, list[TextEdit]] = defaultdict(list)
        for mend in mends:
            edits[mend.place.file] += mend.edits
        new = EditedPlugin(self._plugin, self.folder)
        new._files, new.changes = dict(self._files), dict(self.changes)
        new._documents = {p: known for p, known in self._documents.items() if p not in edits}
        for path, own in edits.items():
            on_disk, current = self.changes.get(path) or [self.location(path).read_bytes()] * 2
            try:
                data = self.document(path).applied_to(current, own)
                new._files[path] = reparsed(self._files[path], decode_source(data))
            except (SyntaxError, ValueError) as error:
                raise Unusable(path, f"the file could not be rewritten: {error}") from error
            new.changes[path] = on_disk, data
        return new

    def diff(self) -> bytes:
        """With paths that start at the folder."""
        lines = []
        for path, versions in sorted(self.changes.items()):
            name = self.location(path).relative_to(self.folder).as_posix()
            old, new = (io.BytesIO(data).readlines() for data in versions)
            names = _header(f"a/{name}"), _header(f"b/{name}")
            for line in difflib.diff_bytes(difflib.unified_diff, old, new, *names):
                lines.append(line)
                if not line.endswith(b"\n"):
                    lines.append(b"\n\\ No newline at end of file\n")
        return b"".join(lines)

    def write(self) -> None:
        """What would stop it halfway is looked for first."""
        for path, why in self._obstacles():
            raise CompatError(f"Nothing was written, as {path} {why}")
        for path, (_, data) in self.changes.items():
            write_whole(self.location(path), data)

    def _obstacles(self) -> Iterator[tuple[str, str]]:
        for path, (on_disk, _) in self.changes.items():
            location = self.location(path)
            if location.read_bytes() != on_disk:
                yield path, "has changed since it was read. Run the command again."
            if not os.access(location, os.W_OK) or not os.access(location.parent, os.W_OK):
                yield path, "or its folder is read-only. Make it writable, or use --diff."


def reparsed(file: PluginFile, text: str) -> PluginFile:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return replace(file, lines=text.split("\n"), tree=ast.parse(text))


def _header(name: str) -> bytes:
    """As git writes a file's name."""
    raw = os.fsencode(name)
    if any(byte < 32 or byte in b'"\\' for byte in raw):
        return b'"' + b"".join(b"\\%03o" % byte for byte in raw) + b'"'
    return raw + b"\t" if b" " in raw else raw
