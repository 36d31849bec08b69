"""The scratch folder that the checkers work in."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.checker import Checker
from vllm_compat._contacts.typed.drafts import Draft
from vllm_compat._contacts.typed.outline import VLLM
from vllm_compat._contacts.typed.stubs import write_stubs
from vllm_compat._errors import CompatError


class Workspace:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.drafts: dict[Path, Draft] = {}
        self._folder, self._cleanup = folder, cleanup
        self._project, self._stubs = folder / "plugin", folder / "stubs"
        self._texts: dict[Path, bytes] = {}
        self._links: list[Path] = []
        write_stubs(self._stubs)

    def path_for(self, file: PluginFile) -> Path:
        """By its module name, unless that would hide another file or the standard library."""
        stem = self._project.joinpath(*file.module.split("."))
        path = stem / "__init__.py" if file.is_package else stem.with_name(f"{stem.name}.py")
        if path in self.drafts or file.module.partition(".")[0] in sys.stdlib_module_names:
            return self._project / f"_loose_{len(self.drafts)}.py"
        return path

    def add(self, draft: Draft) -> None:
        self.drafts[draft.path], self._texts[draft.path] = draft, draft.text()
        draft.path.parent.mkdir(parents=True, exist_ok=True)
        draft.path.write_bytes(self._texts[draft.path])

    def start_checker(self, package: Path) -> Checker:
        """Of the folder that holds vLLM, which may be a site-packages, it sees vLLM alone."""
        link = self._folder / f"release{len(self._links)}" / VLLM
        link.parent.mkdir()
        link.symlink_to(package)
        self._links.append(link)
        roots = [self._stubs, link.parent, self._project]
        checker = Checker(link.parent / ".home", roots, self._project)
        self._cleanup.callback(checker.close)
        checker.load(self._texts.items())
        return checker

    def in_package(self, path: Path, package: Path) -> Path | None:
        """The path below vLLM's folder, whether or not the checker followed the link to it."""
        for folder in (package, *self._links):
            if path.parts[: len(folder.parts)] == folder.parts:
                return path.relative_to(folder)
        return None


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    try:
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vllm-compat-"))
            yield Workspace(Path(folder).resolve(), cleanup)
    except OSError as error:
        raise CompatError(
            f"The scratch copy for the type checker cannot be written: {error}. "
            "Set TMPDIR to a folder with room."
        ) from None
