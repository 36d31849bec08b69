"""Toy releases and packs on disk, and the static commands run on them."""

import itertools
import json
import textwrap

import pytest

from vllm_compat._cli import main

_numbers = itertools.count()
HEADER = """
from vllm_compat import *
patch = Patch("toy", why="A reason.", remove_when={condition}, package={package!r})
"""


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


class Workbench:
    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.name = f"toy_pack_{next(_numbers)}"
        self.lock_path = folder / self.name / "vllm_compat.lock.json"

    def release(self, version, package="vllm", **modules):
        """Write a release, one keyword for each module, and give its path."""
        files = {f"{package}/{name}.py": text for name, text in {"__init__": "", **modules}.items()}
        if version:
            files["PKG-INFO"] = f"Name: {package}\nVersion: {version}\n"
        return write(self.folder / f"r{next(_numbers)}", files).name

    def pack(self, body, condition="released('>=99')", package="vllm", **modules):
        body = textwrap.dedent(body).replace("PACK", self.name)
        text = HEADER.format(condition=condition, package=package) + body
        files = {f"{name}.py": text for name, text in {"__init__": text, **modules}.items()}
        write(self.folder / self.name, files)

    def run(self, command, *words):
        """The exit status, stdout and stderr. A word like ``r3`` stands for ``--vllm r3``."""
        argv = [command, "--offline", *([] if command == "history" else ["--pack", self.name])]
        for word in words:
            argv += ["--vllm", word] if word[0] == "r" and word[1:].isdigit() else [word]
        return (main(argv), *self.capsys.readouterr())

    def report(self, *words, command="check"):
        self.status, out, err = self.run(command, "--json", *words)
        assert self.status != 2, err
        return json.loads(out)

    def findings(self, *words):
        return self.report(*words)["findings"]

    def verdicts(self, *words):
        return [finding["verdict"] for finding in self.findings(*words)]

    def notes(self, *words):
        return {note["kind"]: note["detail"] for note in self.report(*words)["notes"]}


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VCOMPAT_VLLM_VERSION", raising=False)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    return Workbench(tmp_path, capsys)
