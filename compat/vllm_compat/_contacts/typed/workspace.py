"""The scratch folder that the checkers work in."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.checker import Checker
from vllm_compat._contacts.typed.drafts import MOVED, Draft
from vllm_compat._contacts.typed.outline import VLLM
from vllm_compat._contacts.typed.stubs import write_stubs
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError

#: Two checkers then hold about 550 MB together.
LINES_IN_A_BATCH = 130_000


class Workspace:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.drafts: dict[Path, Draft] = {}
        self._folder, self._checkers = folder, cleanup.enter_context(ExitStack())
        self._project, self._stubs = folder / "plugin", folder / "stubs"
        self._batch: list[Draft] = []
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
        self.drafts[draft.path] = draft
        draft.path.parent.mkdir(parents=True, exist_ok=True)
        draft.path.write_bytes(draft.text())

    def batches(self, drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
        """A checker keeps all that it has inferred, so each batch gets new ones."""
        batches: list[list[Draft]] = [[]]
        lines = 0
        for draft in drafts:
            if lines > LINES_IN_A_BATCH:
                batches.append([])
                lines = 0
            batches[-1].append(draft)
            lines += len(draft.file.lines)
        for batch in batches:
            self._batch = batch
            yield batch
            self._checkers.close()

    def start_checker(self, package: Path, moved: Mapping[str, Target]) -> Checker:
        """Of the folder that holds vLLM, which may be a site-packages, it sees vLLM alone."""
        link = self._folder / f"release{len(self._links)}" / VLLM
        link.parent.mkdir()
        link.symlink_to(package)
        self._links.append(link)
        lines = [f"from {to.module} import {to.name} as {alias}\n" for alias, to in moved.items()]
        link.with_name(f"{MOVED}.py").write_text("".join(lines), encoding="utf-8")
        roots = [self._stubs, link.parent, self._project]
        checker = Checker(link.parent / ".home", roots, self._project)
        self._checkers.callback(checker.close)
        checker.load(draft.path for draft in self._batch)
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
