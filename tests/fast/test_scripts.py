"""scripts/test and scripts/matrix, with small commands in place of suites and installs."""

import sys
from pathlib import Path

import pytest

from checkout import ROOT, script_module

envs, releases, stages, suite = map(script_module, ["envs", "releases", "stages", "suite"])
MATRIX = {
    "pinned": "0.35.0",
    "releases": [
        {"vllm": "0.1", "tier": "engine"},
        {"vllm": "0.2", "tier": "static"},
        {"vllm": "0.3", "tier": "installed"},
    ],
}


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    monkeypatch.setenv("VCOMPAT_ENVS", str(tmp_path))
    monkeypatch.chdir(ROOT)
    for module in (suite, releases):
        monkeypatch.setattr(module, "matrix", lambda: MATRIX)


def test_stages_go_on_past_every_kind_of_failure(capfd):
    def build(name):
        if name != "good":
            raise {"broken": envs.Failed, "absent": envs.NoPython}[name]("no way")
        return Path(sys.executable)

    planned = [
        stages.Stage("a", "broken", []),
        stages.Stage("b", "absent", []),
        stages.Stage("c", "good", ["-c", "print('1 failed, 2 passed in 0.1s'); exit(1)"]),
        stages.Stage("d", "good", ["-c", "exit(5)", "pytest"]),
        stages.Stage("e", "good", ["-c", "exit(5)"]),
        stages.Stage("f", "good", ["-c", ""]),
    ]
    stages.run(planned, build)
    results = [stage.result for stage in planned]
    assert results == ["FAILED", "skipped", "FAILED", "no tests", "FAILED", "passed"]
    assert planned[2].note == "1 failed, 2 passed"
    assert "---- c\n1 failed" in capfd.readouterr().out


def test_a_stage_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(stages, "TIME_LIMIT", 0)
    planned = [stages.Stage(name, "", ["-c", "import time; time.sleep(99)"]) for name in "ab"]
    stages.run(planned, lambda name: Path(sys.executable))
    assert {(stage.result, stage.note) for stage in planned} == {("FAILED", "out of time")}


@pytest.mark.parametrize(
    ("results", "filtered", "expected"),
    [
        (["passed", "skipped"], False, True),
        (["passed", "FAILED"], True, False),
        (["passed", "no tests"], False, False),
        (["passed", "no tests"], True, True),
        (["no tests"], True, False),
        (["skipped"], False, False),
    ],
)
def test_what_counts_as_success(results, filtered, expected):
    planned = [stages.Stage("", "", [], result=result) for result in results]
    assert suite.succeeded(planned, filtered) is expected


def test_the_default_and_ci_plans():
    default = [stage.name for stage in suite.plan([], [])]
    assert default == [
        *("fast", "static", "engine 0.35.0", "engine 0.28.0", "ascend"),
        *("installed 0.35.0", "installed 0.28.0", "Python 3.10", "Python 3.13"),
    ]
    lint = ["ruff check", "ruff format --check", "mypy", "lint-imports", "check --matrix"]
    assert [stage.name for stage in suite.plan(["all"], [])] == lint + default


def test_paths_releases_and_options_reach_pytest():
    [stage] = suite.plan([f"{__file__}::test_x"], ["-k", "a or b"])
    assert stage.env == "dev"
    assert stage.args[-3:] == ["tests/fast/test_scripts.py::test_x", "-k", "a or b"]
    assert [stage.env for stage in suite.plan(["installed", "0.6.4.post1"], [])] == ["0.6.4.post1"]
    assert suite.main(["fsat"]) == suite.main(["fast", "0.35.0"]) == 2


@pytest.mark.parametrize(("options", "left"), [([], ["0.3"]), (["--keep"], ["0.1", "0.3"])])
def test_matrix_prints_one_grid_and_frees_only_what_it_built(
    monkeypatch, tmp_path, capfd, options, left
):
    def build(name, folder, *_):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "stamp").touch()
        (folder / "python").write_text(f'#!/bin/sh\n[ "{name} $6" != "0.1 tests/installed" ]\n')
        (folder / "python").chmod(0o755)
        return folder / "python"

    monkeypatch.setattr(envs, "_build", build)
    envs.environment("0.3")
    assert releases.main(options) == 1
    assert [line.split() for line in capfd.readouterr().out.splitlines()[-4:]] == [
        ["vLLM", "static", "installed", "engine"],
        ["0.1", "passed", "FAILED", "passed"],
        ["0.2", "passed", "-", "-"],
        ["0.3", "passed", "passed", "-"],
    ]
    assert sorted(path.parent.name for path in tmp_path.rglob("stamp")) == [*left, "dev"]


@pytest.mark.parametrize("name", ["..", "uv", "0.1/../..", ""])
def test_an_environments_name_cannot_be_a_path(name):
    with pytest.raises(envs.Failed, match="is not 'dev'"):
        envs.environment(name)
