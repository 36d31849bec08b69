"""Static answers to "does this exist?", against really importing vLLM.

AGREEMENT_SEED and AGREEMENT_MODULES choose another or a larger draw.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from importlib import metadata

import pytest

from symbol_draws import draw
from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import open_source
from vllm_compat._resolve import Codebase, foreign
from vllm_compat._select.lock import read_lock
from vllm_compat._select.packs import load_pack

SEED = int(os.environ.get("AGREEMENT_SEED", "0"))
MODULES = int(os.environ.get("AGREEMENT_MODULES", "130"))
QUIET = {
    **dict.fromkeys(["DO_NOT_TRACK", "HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS"], "1"),
    "VCOMPAT_DISABLE": "all",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "ERROR",
}

# In a child, since importing modules at random registers ops and models for good.
REALLY_IMPORT = """
import importlib, json, sys

def exists(module, path):
    try:
        value = importlib.import_module(module)
    except ModuleNotFoundError as error:
        return False if f"{module}.".startswith(f"{error.name}.") else None
    except BaseException:
        return None
    for name in path:
        try:
            value = getattr(value, name)
        except AttributeError:
            if hasattr(value, "__path__") and value.__name__ == module:
                return exists(f"{module}.{name}", path[1:])
            return False
        except Exception:
            return None
    return True

with open(sys.argv[1]) as file:
    answers = [exists(module, path) for module, path in json.load(file)]
with open(sys.argv[1], "w") as file:
    json.dump(answers, file)
"""


@pytest.mark.vllm("==0.35.0")
def test_static_answers_agree_with_importing(tmp_path):
    now, old = open_source("0.35.0"), open_source("0.28.0")
    current = list(draw(now.root, MODULES, 9, SEED))
    targets = list(dict.fromkeys([*current, *draw(old.root, MODULES // 2, 9, SEED)]))
    exchange = tmp_path / "symbols.json"
    exchange.write_text(json.dumps(targets))
    subprocess.run(
        [sys.executable, "-c", REALLY_IMPORT, exchange],
        env={**os.environ, **QUIET},
        cwd=tmp_path,
        check=True,
    )
    # A module that needs a library which is not installed gives no truth to compare with.
    answers = zip(targets, json.loads(exchange.read_text()), strict=True)
    truth = {target: answer for target, answer in answers if answer is not None}

    codebase = Codebase.from_folders([now.root])
    found = {target: codebase.resolve(target) for target in truth}
    unknown = [f"{t}: {found[t].reason}" for t in truth if found[t].exists is None]
    wrong = [f"{t}: {found[t]}" for t in truth if found[t].exists is (not truth[t])]
    before = Codebase.from_folders([old.root])
    removed = [t for t in truth if not truth[t] and before.resolve(t).exists]
    print(*unknown, sep="\n")
    print(f"{len(targets)} drawn, {Counter(truth.values())} by import, {len(removed)} removed")
    print(f"{len(wrong)} wrong, {len(unknown)} unknown of {len(truth)}")

    assert wrong == []
    assert len(truth) >= 1000
    assert len(removed) >= 30
    assert len(unknown) <= 0.03 * len(truth)


@pytest.mark.vllm(">=0.28")
@pytest.mark.parametrize("name", ["torch.nn.Module", "pydantic.BaseModel", "msgspec.Struct"])
def test_the_table_of_foreign_bases_is_complete(name):
    module, _, attribute = name.rpartition(".")
    base = getattr(pytest.importorskip(module), attribute)
    heir = type(base)("Heir", (base,), {"__module__": __name__})
    # Dynamo marks nn.Module with a name of three underscores, once another test has loaded it.
    public = {m for m in dir(heir) if not foreign.is_dunder(m) and not m.startswith("___")}
    assert public == {m for m in foreign.MEMBERS[name] if not foreign.is_dunder(m)}


def test_the_installed_release_matches_the_lock():
    pack, version = load_pack("vllm_compat_patches"), metadata.version("vllm")
    lock, release = read_lock(pack.lock_path), release_of(version)
    if release not in map(release_of, lock.releases("vllm")):
        pytest.skip(f"vLLM {version} is not locked")
    code = Codebase.installed({"vllm": release}.get)
    for patch in (patch for patch in pack.patches if patch.package == "vllm"):
        assert lock.obsolete_as_installed(patch, code, release) == lock.obsolete(patch, release)
        for target in (target for target in patch.targets if target.root == "vllm"):
            assert code.fingerprint(target) == lock.fingerprint(target, release), target
