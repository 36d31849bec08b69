"""What `scan` says of an upgrade, held against importing the plugin on both real releases."""

import json
import subprocess
import sys
from functools import partial

import pytest

from ascend_processes import Process
from ascend_stack import Stack
from stepwise_import import import_stepwise
from vllm_compat._select.matrix import load_matrix

PLUGIN, PACKAGE = "0.23.0", "vllm_ascend"
#: As a worker loads them. These import just those patches that the plugin's guards allow.
FIRST = [f"{PACKAGE}.{name}" for name in ("patch.platform", "ops", "patch.worker")]


def imported(stack):
    files = sorted(path.relative_to(stack.site) for path in (stack.site / PACKAGE).rglob("*.py"))
    names = [".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files]
    modules = FIRST + [name for name in names if ".patch." not in name]
    start = partial(import_stepwise, stack.site, PACKAGE, modules)
    return Process(stack, "A2", "x86", start, VLLM_PLUGINS="")


@pytest.fixture(scope="module")
def upgrade(stacks, model, tmp_path_factory):
    """What fails on the pinned release alone, the files that ran there, and the scan's findings."""
    old, pinned = stacks[PLUGIN], load_matrix().pinned
    with imported(old) as process:
        known = {failure[:2] for failure in process.started[0]}
    with imported(Stack(tmp_path_factory.mktemp("upgraded"), PLUGIN, pinned)) as process:
        failures, files = process.started
    words = ["scan", f"vllm-ascend=={PLUGIN}", "--base", old.row.vllm, "--vllm", pinned, "--json"]
    scan = subprocess.run([sys.executable, "-m", "vllm_compat", *words], capture_output=True)
    findings = [finding for finding in json.loads(scan.stdout)["findings"] if finding["fails"]]
    return [failure for failure in failures if failure[:2] not in known], files, findings


def places_of(failure):
    return {*failure.stack, *((failure.file, line) for line in failure.lines)}


def test_each_statement_that_fails_was_foreseen(upgrade):
    failures, _, findings = upgrade
    foreseen = {(finding["file"], finding["line"]) for finding in findings}
    assert len(failures) > 100
    assert [failure for failure in failures if foreseen.isdisjoint(places_of(failure))] == []


def test_each_import_that_was_said_to_fail_does(upgrade):
    failures, files, findings = upgrade
    failed = set().union(*map(places_of, failures))
    said = {(f["file"], f["line"]) for f in findings if "no longer imports" in f["detail"]}
    assert len(said) > 100
    assert {place for place in said - failed if place[0] in files} == set()
