"""The composite action's shell steps, run as a runner would run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from checkout import ROOT
from scanning import NEW, OLD, write

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}
LOST = "from vllm import ops\nops.dropped = print\n"


def run_step(name, context, folder):
    step, script = STEPS[name], folder / "step.sh"
    script.write_text(step["run"])
    env = {
        **os.environ,
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_OUTPUT": str(folder / "output"),
        "GITHUB_STEP_SUMMARY": str(folder / "summary"),
        "GITHUB_WORKSPACE": str(folder),
        "RUNNER_TEMP": str(folder),
    }
    for key, expression in step["env"].items():
        env[key] = context[re.fullmatch(r"\$\{\{ (\S+) \}\}", expression)[1]]
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", script]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = write_shadows(tmp_path_factory.mktemp("runner"))
    done = run_step("install", {"steps.python.outputs.python-path": sys.executable}, folder)
    assert done.returncode == 0, done.stderr
    return (folder / "output").read_text().strip().removeprefix("python=")


def write_shadows(folder):
    write(folder, {f"{name}.py": "raise SystemExit(9)" for name in ("venv", "pip", "vllm_compat")})
    return folder


@pytest.fixture
def scan(python, tmp_path, monkeypatch):
    monkeypatch.chdir(write_shadows(tmp_path))
    write(tmp_path / "old", OLD)
    write(tmp_path / "new one", NEW)

    def scan(**inputs):
        values = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | inputs
        context = {f"inputs.{name}": value for name, value in values.items()}
        return run_step("scan", {**context, "steps.install.outputs.python": python}, tmp_path)

    return scan


def test_no_expression_is_pasted_into_a_script():
    assert [name for name, step in STEPS.items() if "${{" in step.get("run", "")] == []


def test_without_inputs_a_pinned_plugin_meets_the_newest_release(scan):
    code = "from vllm.utils import cdiv\n"
    write(Path(), {"requirements.txt": "vllm==0.11.0\n", "acme/__init__.py": code})
    done = scan(exclude="old\nnew one")
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("::error file=acme/__init__.py,line=1,title=crash on ")
    assert "0.11.0, from the pin in requirements.txt" in Path("summary").read_text()


def test_every_input_reaches_the_scan(scan):
    changed = "from vllm import ops\nops.edited = lambda x: 1\n"
    write(Path("plugin"), {"acme/__init__.py": changed, "acme/a.py": LOST, "acme/b.py": LOST})
    inputs = {"source": "plugin", "base": "old", "vllm": "old\r\n\n new one \n"}
    assert scan(**inputs, html="a.html", sarif="a.sarif").returncode == 1
    assert "against vLLM old, new one." in Path("a.html").read_text()
    assert json.loads(Path("a.sarif").read_text())["runs"][0]["results"]
    inputs["exclude"] = "*/a.py\n*/b.py"
    assert scan(**inputs).returncode == 0
    assert scan(**inputs, strict="true").returncode == 1
    assert "must be true or false" in scan(**inputs, strict="yes").stdout
    assert "The baseline absent does not exist" in scan(**inputs, baseline="absent").stderr


def test_inputs_stay_text(scan):
    name = "--strict $(touch made) `touch made`; *"
    write(Path(name), {"acme/__init__.py": LOST})
    done = scan(source=name, base="old", vllm="new one", exclude=name, html=f"{name}.html")
    assert done.returncode == 1, done.stderr
    assert Path(f"{name}.html").exists() and not Path("made").exists()
