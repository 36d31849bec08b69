"""check, lock and history on published releases."""

import json
import shutil

import pytest

from source_trees import bench, write
from vllm_compat._cli import main
from vllm_compat._declare.target import Target
from vllm_compat._fetch import open_source
from vllm_compat._upstream.release import Release, Shelf
from vllm_compat._upstream.symbols import importers

__all__ = ["bench"]
BUILT_IN = ["--pack", "vllm_compat_patches"]
SCHEDULE = "vllm.v1.core.sched.scheduler:Scheduler.schedule"
OLD, NEW = "0.23.0", "0.35.0"


@pytest.fixture(scope="module")
def releases():
    """As folders, since the workbench has an empty cache of its own."""
    return [word for version in (OLD, NEW) for word in ("--vllm", str(open_source(version).root))]


def test_the_built_in_lock_is_current():
    assert main(["lock", "--check", *BUILT_IN]) == 0, "Review with check, then: vllm-compat lock"


def test_the_built_in_pack_checks_clean(capsys):
    assert main(["check", "--matrix", "--json", *BUILT_IN]) == 0
    report = json.loads(capsys.readouterr().out)
    left = [f for f in report["findings"] if f["verdict"] not in ("ok", "obsolete")]
    # torch's source is not fetched.
    assert [f for f in left if (f["verdict"], f["target"][:6]) != ("unknown", "torch.")] == []
    assert {note["kind"] for note in report["notes"]} <= {"gap"}


def test_the_runtimes_own_hooks_fit_every_release():
    assert main(["check", "--matrix", "--pack", "vllm_compat._runtime.engine_hooks"]) == 0


def test_upstream_adds_an_argument_that_it_passes(bench, releases):
    bench.pack(f"patch.replace({SCHEDULE!r}, lambda self: None)")
    old, new = bench.findings(*releases)
    assert (old["verdict"], new["verdict"]) == ("ok", "signature")
    assert "too many positional arguments" in new["detail"]


def test_upstream_renames_the_target(bench, releases):
    module = "vllm.v1.worker.gpu.sample.logprob"
    bench.pack(f"patch.wrap('{module}:compute_topk_logprobs')(lambda original: original)")
    new = bench.findings(*releases)[1]
    assert (new["verdict"], new["moved_to"]) == ("missing", f"{module}:compute_topk_scores")


def test_the_replacement_imports_what_upstream_moved(bench, releases):
    text = "from vllm.entrypoints.openai.engine.protocol import UsageInfo\ndef cdiv(a, b): ..."
    bench.pack("patch.replace('vllm.utils.math_utils:cdiv', 'PACK.new:cdiv')", new=text)
    assert [(f["verdict"], f["moved_to"]) for f in bench.findings(*releases)] == [
        ("ok", None),
        ("missing", "vllm.entrypoints.serve.engine.protocol:UsageInfo"),
    ]


def test_a_fix_backported_into_a_wheel(bench, releases):
    bench.pack(f"patch.wrap({SCHEDULE!r})(lambda f: f)", f"has_parameter({SCHEDULE!r}, 'fair')")
    name = "vllm/v1/core/sched/scheduler.py"
    text = (bench.folder / releases[1] / name).read_text()
    files = {
        name: text.replace("def schedule(self", "def schedule(self, fair=True"),
        "vllm/__init__.py": "",
        f"vllm-{OLD}.dist-info/METADATA": f"Name: vllm\nVersion: {OLD}+vendor\n",
    }
    archive = shutil.make_archive("fork", "zip", write(bench.folder / "fork", files))
    wheel = shutil.move(archive, f"vllm-{OLD}+vendor-py3-none-any.whl")
    assert bench.verdicts(*releases[:2], "--vllm", wheel) == ["ok", "obsolete"]


def test_history(capsys):
    assert main(["history", SCHEDULE, "--json", "--vllm", OLD, "--vllm", "0.24.0"]) == 0
    events = json.loads(capsys.readouterr().out)["events"]
    assert [(e["vllm"], e["event"]) for e in events] == [(OLD, "present"), ("0.24.0", "signature")]


def test_modules_that_hold_a_from_import():
    release = Release(Shelf(10**7), open_source(OLD))
    assert list(importers(release, Target.parse("vllm.v1.worker.utils:bind_kv_cache"))) == [
        "vllm.v1.worker.gpu.attn_utils",
        "vllm.v1.worker.gpu_model_runner",
    ]
