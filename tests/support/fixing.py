"""A toy plugin between two toy releases: fixed, and then really run on each."""

import gc
import json
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from source_trees import write
from vllm_compat._cli import main

VERSIONS = {"old": (0, 1, 0), "new": (0, 2, 0)}
HELPER = """
    import vllm

    def version_is(wanted):
        return vllm.__version__ == wanted
"""


def dedent(text):
    return textwrap.dedent(text).lstrip("\n")


class Upgrading:
    """``acme/main.py`` is the plugin's file, and what it prints is how it behaves."""

    def __init__(self, capture):
        self._capture = capture
        self.main = Path("plugin/acme/main.py")

    def releases(self, before, after):
        """Each is the text of ``vllm.m``, or a dict from module to text."""
        for folder, modules in {"old": before, "new": after}.items():
            modules = {"m": modules} if isinstance(modules, str) else modules
            parts = VERSIONS[folder]
            text = ".".join(map(str, parts))
            files = {
                "__init__": "from vllm._version import __version__, __version_tuple__",
                "_version": f"__version__ = {text!r}\n__version_tuple__ = {parts}",
                **modules,
            }
            write(Path(folder, "vllm"), {f"{name}.py": code for name, code in files.items()})

    def plugin(self, code, **others):
        files = {"__init__": "", "main": code, **others}
        texts = {f"{n}.py": t if isinstance(t, bytes) else dedent(t) for n, t in files.items()}
        write(self.main.parent, texts)

    def command(self, *argv):
        code = main([*argv, "--offline"])
        gc.unfreeze()
        out, err = self._capture.readouterr()
        return SimpleNamespace(code=code, out=out, err=err.decode())

    def report(self, *argv):
        result = self.command(*argv, "--json")
        assert result.code != 2, result.err
        return SimpleNamespace(code=result.code, **json.loads(result.out))

    def fix(self, *more):
        return self.report("fix", "plugin", "--base", "old", "--vllm", "new", *more)

    def prune(self):
        return self.report("fix", "plugin", "--oldest", "new")

    def scan(self, *more):
        return self.report("scan", "plugin", "--base", "old", "--vllm", "new", *more)

    def output(self, release, program="import acme.main"):
        """What the plugin prints there, or the last line of its traceback."""
        script = f"import sys; sys.path[:0] = ['plugin', {release!r}]\n{program}"
        done = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True)
        return done.stderr.strip().split("\n")[-1] if done.returncode else done.stdout.strip()


@pytest.fixture
def toy(tmp_path, capsysbinary, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VCOMPAT_VLLM_VERSION", raising=False)
    return Upgrading(capsysbinary)
