"""Two small releases of a made-up vLLM, and a way to scan a plugin against them."""

import contextlib
import gc
import io
import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

from vllm_compat._cli import main

OLD = {
    "vllm/__init__.py": "from vllm._version import __version__",
    "vllm/_version.py": "__version__ = '1.0.0'",
    "vllm/ops.py": """
        TABLE = {"a": 1}
        KINDS = ["a"]
        def same(x):
            return x
        def edited(x):
            total = sum(value * value for value in x if value is not None)
            return total / len(x)
        def widened(x):
            return x
        def relaxed(x):
            return x
        def dropped(x):
            return [x, x]
        def relocated(x):
            return x * 3
    """,
    "vllm/core.py": """
        class Scheduler:
            def __init__(self, config):
                self.config = config
            def schedule(self):
                return 1
            def finish(self, request):
                return request
            def old_name(self):
                return self.config.limit + 2
            @classmethod
            def create(cls, config):
                return cls(config)
        class Pool:
            def __init__(self, size):
                self.size = size
            def take(self, count):
                return count
        class Platform:
            def verify(self, name):
                return name
        platform = Platform()
    """,
    "vllm/engine.py": """
        import torch
        from vllm.core import Pool, Scheduler
        from vllm.ops import relaxed, same, widened
        def step(config):
            scheduler = Scheduler(config)
            scheduler.finish(widened(relaxed(same(1))))
            pool = Pool(4)
            pool.take(1)
            Scheduler.create(config)
    """,
    "vllm/legacy.py": "class Runner:\n    def run(self):\n        return 1",
    "vllm/parsers.py": "class Parser:\n    def parse(self): ...\n    def peek(self): ...",
}
_EDITS = [
    ("'1.0.0'", "'2.0.0'"),
    ("total / len(x)", "total / max(len(x), 1)"),
    ("def widened(x)", "def widened(x, fast=False)"),
    ("def relaxed(x)", "def relaxed(x, unused=None)"),
    ("def dropped(x):\n            return [x, x]", "pass"),
    ("def relocated(x):\n            return x * 3", "pass"),
    ("old_name", "new_name"),
    ("def finish(self, request)", "def finish(self, request, reason)"),
    ("finish(widened(relaxed(same(1))))", "finish(widened(relaxed(same(1)), fast=True), 'stop')"),
    ("def take(self, count)", "def take(self, count, zeroed=False)"),
    ("take(1)", "take(1, zeroed=True)"),
]


def _edited(text):
    for old, new in _EDITS:
        text = text.replace(old, new)
    return text


NEW = {path: _edited(text) for path, text in OLD.items() if path != "vllm/legacy.py"} | {
    "vllm/math.py": "def relocated(x):\n    return x * 3",
    "vllm/parsers.py": """
        class Adapter:
            engine: type
            def parse(self):
                pass
        def make(engine):
            made = type("Made", (Adapter,), {"engine": engine})
            return engine, made
        _, Made = make(int)
        class Parser(Made):
            pass
    """,
}


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())


def run(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(["scan", *map(str, argv)])
    gc.unfreeze()
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def scan(files, *options):
    """Scan a plugin in the current folder, which holds the releases as old/ and new/."""
    files = {"patch.py": files} if isinstance(files, str) else files
    write(Path("plugin/acme"), {"__init__.py": "", **files})
    return run("plugin", "--base", "old", "--vllm", "old", "--vllm", "new", *options)


def report(files, *options):
    result = scan(files, "--json", *options)
    return SimpleNamespace(code=result.code, err=result.err, **json.loads(result.out))
