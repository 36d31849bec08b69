"""Edits and a folder of diffs, under `vllm serve` with two ranks."""

import difflib
import json
import os
import re
from pathlib import Path

import pytest

import hotfix_pack
from engine_case import PROMPTS, states
from vllm_compat._select.installation import package_folder
from vllm_compat.testing.server import serve

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.35")


def diff(path, old, new):
    before = (package_folder("vllm").parent / path).read_text()
    assert before.count(old) == 1
    lines = (text.splitlines(keepends=True) for text in (before, before.replace(old, new)))
    return "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))


def test_a_server_shows_a_function_edit_a_config_edit_and_a_diff(tiny_model, tmp_path):
    # As upstream's do, this one adds a setting to the first module that vLLM imports.
    table = "environment_variables: dict[str, Callable[[], Any]] = {\n"
    uuid = '    return f"{uuid.uuid4().int & MASK_64_BITS:016x}"'
    prefixed = f"    import vllm.envs\n\n{uuid.replace('return', 'return vllm.envs.VLLM_TAG +')}"
    (tmp_path / "tag.patch").write_text(
        diff("vllm/envs.py", table, f'{table}    "VLLM_TAG": lambda: "tagged",\n')
        + diff("vllm/utils/__init__.py", uuid, prefixed)
    )
    env = {
        "VCOMPAT_DIFFS": str(tmp_path),
        "VCOMPAT_PACKS": "hotfix_pack",
        "PYTHONPATH": os.fspath(Path(hotfix_pack.__file__).parent),
        "VLLM_CACHE_ROOT": str(tmp_path / "cache"),
    }
    with serve(tiny_model, env=env, tensor_parallel_size=2) as server:
        assert server.complete(PROMPTS[:1], 4) == [[hotfix_pack.TOKEN] * 4]
        assert re.search(r'cache_config_info{.*edited_field="41"', server.request("/metrics"))
        answer = server.request("/v1/completions", {"prompt": PROMPTS[0], "max_tokens": 1})
        assert json.loads(answer)["id"].startswith("cmpl-tagged")

        status = server.status()
        assert status["problems"] == []
        assert len(status["processes"]) == 4
        assert len({process["digest"] for process in status["processes"]}) == 1
        for process in status["processes"]:
            ours = ["diff.tag", "test.config", *["test.function"] * (process["role"] == "worker")]
            assert {states(process)[patch] for patch in ours} == {"active"}, process
