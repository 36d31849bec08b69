"""Import vLLM and load its plugins, splitting the CPU time between vLLM and vllm-compat.

Two whole runs differ by more than the 1% that is being looked for, so the split is made within one
run. Ours is the time in our entry points and hooks, and in importing any module that a run without
us does not import. The argument is a JSON list of the modules of such a run.
"""

import importlib._bootstrap as bootstrap
import json
import os
import sys
import time
from pathlib import Path

stock = set(json.loads(Path(sys.argv[1]).read_text())) if sys.argv[1:] else None
spent, accounts, last = {"ours": 0.0, "theirs": 0.0}, ["theirs"], time.thread_time()


def book():
    global last
    now = time.thread_time()
    spent[accounts[-1]] += now - last
    last = now


def charged(function, account_of=lambda *args: "ours"):
    def call(*args, **kwargs):
        book()
        accounts.append(account_of(*args))
        try:
            return function(*args, **kwargs)
        finally:
            book()
            accounts.pop()

    return call


def importer_of(name, *rest):
    if name.startswith("vllm_compat"):
        return "theirs" if name.startswith("vllm_compat.testing") else "ours"
    return "theirs" if name in stock else accounts[-1]


if stock is not None:
    bootstrap._find_and_load = charged(bootstrap._find_and_load, importer_of)
    from vllm_compat._runtime import session

    session.start = charged(session.start)
    session.plugins_loading = charged(session.plugins_loading)
    session._watcher._on_import = charged(session._watcher._on_import)
    if "VCOMPAT_PACKS" in os.environ:
        from vllm_compat._runtime import loader

        loader.Editions.find_spec = charged(loader.Editions.find_spec)
        loader._EditedLoader.get_code = charged(loader._EditedLoader.get_code)
        loader._EditedLoader.create_module = charged(loader._EditedLoader.create_module)

from vllm import LLM  # noqa: E402, F401
from vllm.plugins import load_general_plugins  # noqa: E402

load_general_plugins()
book()
active = sum(r.state == "active" for r in session.status()) if stock is not None else 0
print(json.dumps({**spent, "modules": list(sys.modules), "active": active}))
