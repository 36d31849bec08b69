"""`fix` and `--emit-pack` on published releases. Each expectation can be read off their source."""

import json
import os
import re
import subprocess
import sys

from source_trees import write
from vllm_compat._fetch import open_source


def command(*words, **options):
    argv = [sys.executable, "-m", "vllm_compat", *map(str, words), "--json"]
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode != 2, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_real_moves_are_followed_and_a_removal_is_left(tmp_path):
    code = """
        from vllm.entrypoints.openai.engine.protocol import DeltaMessage, UsageInfo
        from vllm.inputs.preprocess import InputPreprocessor
        from vllm.multimodal.utils import group_mm_kwargs_by_modality
    """
    write(tmp_path, {"acme/__init__.py": code})
    status, report = command("fix", tmp_path, "--base", "0.28.0", "--vllm", "0.29.0")
    assert [edit["detail"] for edit in report["edits"]] == [
        "imports vllm.entrypoints.generate.base.protocol:DeltaMessage, "
        "vllm.entrypoints.serve.engine.protocol:UsageInfo",
        "imports vllm.multimodal.utils:group_and_batch_mm_kwargs",
    ]
    assert (status, [each["target"] for each in report["left"]]) == (
        1,
        ["vllm.inputs.preprocess.InputPreprocessor"],
    )


def test_a_fallback_for_a_coming_release_stays(tmp_path):
    fallback = "try:\n    from vllm.{} import UsageInfo\nexcept ImportError:\n    {}\n"
    today = "from vllm.entrypoints.serve.engine.protocol import UsageInfo"
    coming = fallback.format("entrypoints.not_yet", today)
    past = fallback.format("entrypoints.openai.engine.protocol", today)
    write(tmp_path, {"acme/__init__.py": past + coming})
    assert command("fix", tmp_path, "--oldest", "0.34.0")[0] == 0
    assert (tmp_path / "acme/__init__.py").read_text() == f"{today}\n{coming}"


def test_most_of_a_real_plugin_becomes_a_pack_that_passes_check(tmp_path):
    plugin, pack = open_source("vllm-ascend==0.23.0").root, tmp_path / "migrated.py"
    command("scan", plugin, "--base", "0.23.0", "--emit-pack", pack)
    total, carried = map(int, re.search(r"Of the (\d+) .*, (\d+) are", pack.read_text()).groups())
    assert carried >= 0.7 * total
    assert "when=~gate_is_310p," in pack.read_text()
    env = {**os.environ, "PYTHONPATH": str(plugin)}
    status, report = command(
        "check", "--pack", "migrated", "--vllm", "0.23.0", cwd=tmp_path, env=env
    )
    assert status == 0, [cell for cell in report["findings"] if cell["verdict"] != "ok"]
