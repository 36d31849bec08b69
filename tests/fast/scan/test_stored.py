"""A baseline and a lock that version 0.1.0 wrote on the toy releases still mean the same."""

import json
import shutil
from pathlib import Path

import pytest

from checkout import ROOT
from scanning import run, write
from upgrades import command
from vllm_compat._audit.accepted import baseline_text, read_baseline

STORED = ROOT / "tests/data/v1"
BASELINE = STORED / "scan-baseline.json"
UPGRADE = "plugin", "--base", "old", "--vllm", "new", "--strict", "--json"


@pytest.fixture(autouse=True)
def project(releases, tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path, {"plugin/acme/unread.py": "def f(:"})
    for folder, version in {"old": "1.0.0", "new": "2.0.0"}.items():
        write(tmp_path / folder, {"PKG-INFO": f"Name: vllm\nVersion: {version}\n"})


def test_the_baseline_opens_whole():
    baseline = read_baseline(BASELINE)
    kinds = {"crash", "no-op", "unread", "changed", "unknown", "misfit", "stale", "rival"}
    assert {key[2] for key in baseline} == kinds
    assert baseline_text(baseline) == BASELINE.read_text()


def test_the_baseline_accepts_the_same_findings():
    assert run(*UPGRADE).code == 1
    result = run(*UPGRADE, "--baseline", BASELINE)
    findings = json.loads(result.out)["findings"]
    assert (result.code, [f for f in findings if f["fails"]]) == (0, [])
    accepted = {(f["target"], f["kind"], f["verdict"]) for f in findings if f["accepted"]}
    stored = {key[1:4] for key in read_baseline(BASELINE)}
    assert stored <= accepted


def test_the_lock_is_up_to_date_and_marks_the_same_code_as_reviewed():
    options = "--pack", "stored_pack", "--vllm", "old", "--vllm", "new"
    assert command("lock", "--check", *options).code == 0

    def verdicts():
        findings = command("check", *options).findings
        return {f["target"]: f["verdict"] for f in findings if f["vllm"] == "new"}

    assert verdicts() == {
        "vllm.ops:edited": "ok",
        "vllm.core:Scheduler.create": "ok",
        "vllm.ops:extra": "obsolete",
    }
    upstream = Path("new/vllm/ops.py")
    upstream.write_text(upstream.read_text().replace("len(x), 1", "len(x), 2"))
    assert verdicts()["vllm.ops:edited"] == "body"
