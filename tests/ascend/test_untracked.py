"""On a newer vLLM that they do not fit, built-in patches stand down and the process starts."""

import copy
import re
import shutil
from functools import partial
from importlib import import_module

import pytest

from ascend_processes import Process, start_front_end, statuses

#: By file: what that release might have changed, and the patch that then does not fit.
CHANGES = {
    "_custom_ops.py": (
        "def rotary_embedding(\n",
        "def rotary_embedding(\n    stream: int,\n",
        "rope.in-place",
    ),
    "utils/numa_utils.py": ("get_auto_numa_nodes", "detect_numa_nodes", "affinity.numa"),
    "model_executor/layers/attention/attention.py": (
        "AttentionBackendEnum[self.attn_backend.get_name()]",
        "AttentionBackendEnum[str(self.attn_backend.get_name())]",
        "attention.backend-enum",
    ),
}


@pytest.fixture(scope="module")
def newer(stacks, tmp_path_factory):
    stack = copy.copy(stacks["0.35.0rc1"])
    stack.folder = tmp_path_factory.mktemp("newer")
    stack.site = shutil.copytree(stack.site, stack.folder / "site")
    (metadata,) = stack.site.glob("vllm-*.dist-info/METADATA")
    metadata.write_text(metadata.read_text().replace("Version: 0.35.0", "Version: 0.99.0", 1))
    for name, (old, new, _) in CHANGES.items():
        file = stack.site / "vllm" / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return stack


def import_what_changed():
    import_module("vllm.plugins").load_general_plugins()
    for name in (*CHANGES, "model_executor/layers/rotary_embedding/mrope.py"):
        import_module("vllm." + name.removesuffix(".py").replace("/", "."))


def assert_stood_down(process, patch_ids):
    found = process.run(statuses)
    for patch_id in patch_ids:
        assert found[patch_id].state == "skipped", found[patch_id]
        assert len(re.findall(rf"vllm-compat: .*{patch_id}.*", process.log())) == 1, process.log()
    assert "not tracked" in process.log() or "untracked" in process.log()
    assert process.command("status").returncode == 0


def test_beside_vllm_ascend(newer, model):
    def start():
        start_front_end(model)
        import_what_changed()

    # That variable tells vllm-ascend which vLLM to expect.
    with Process(newer, "310P", "x86", start, VLLM_VERSION="0.35.0") as process:
        assert_stood_down(process, [patch_id for _, _, patch_id in CHANGES.values()])
        assert process.run(statuses)["distributed.collectives-310p"].state == "active"


def test_on_vllms_cpu_platform(newer, stacks):
    on_cpu = partial(Process, VLLM_TARGET_DEVICE="cpu", VLLM_PLUGINS="vllm_compat")
    with on_cpu(newer, "310P", "x86", import_what_changed) as process:
        assert process.run(lambda: import_module("vllm.platforms").current_platform.is_cpu())
        assert_stood_down(process, ["rope.in-place"])
    with on_cpu(stacks["0.35.0rc1"], "310P", "x86", import_what_changed) as process:
        assert process.run(statuses)["rope.in-place"].state == "active"
        assert "vllm-compat: " not in process.log()
