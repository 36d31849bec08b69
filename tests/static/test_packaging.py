"""Install the project as a user does, away from the checkout and without any extra."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from checkout import ROOT, script_module
from vllm_compat._select.matrix import load_matrix
from vllm_compat._select.packs import load_packs

uv = script_module("envs").uv


def commit_a_copy(folder):
    """Of the working tree, so that this tests what is about to be committed."""
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "venv"))
    shutil.copy(ROOT / ".gitignore", folder)
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ("init -q", "add .", "commit -qm test"):
        subprocess.run([*git, *words.split()], cwd=folder, env=env, check=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    commit_a_copy(folder / "clone")
    if request.param == "wheel":
        uv("build", "-q", "--out-dir", folder, folder / "clone")  # By way of an sdist.
        [requirement] = folder.glob("*.whl")
    else:
        requirement = f"git+{(folder / 'clone').as_uri()}"
    uv("venv", "-q", "--no-project", "--python", sys.executable, folder / "env")
    uv("pip", "install", "-q", "--python", folder / "env", requirement)
    shutil.rmtree(folder / "clone")

    def run(program, *args, status=0):
        env = {"HOME": str(folder), "VCOMPAT_OFFLINE": "1"}
        command = [folder / "env/bin" / program, *args]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def test_list_shows_every_built_in_patch(run):
    listed = json.loads(run("vllm-compat", "list", "--vllm", load_matrix().pinned, "--json"))
    declared = {patch.id for pack in load_packs(["vllm_compat_patches"]) for patch in pack.patches}
    assert declared
    assert {patch["id"] for patch in listed["patches"]} == declared
    assert min(declared) in run("vllm-compat", "list")


def test_the_matrix_ships_and_is_not_updated_in_place(run):
    shipped = json.loads(run("vllm-compat", "matrix", "--json"))
    assert [r["vllm"] for r in shipped["releases"]] == [r.vllm for r in load_matrix().releases]
    assert "part of the installed package" in run("vllm-compat", "matrix", "--update", status=2)


def test_only_the_two_packages_are_importable(run):
    names = ["compat", "patches", "tests", "scripts", "vllm_compat", "vllm_compat_patches"]
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    assert run("python", "-c", code).split() == names[-2:]


def test_every_file_of_the_packages_ships(run):
    code = "from importlib.metadata import files; print(*files('vllm-compat'))"
    expected = {
        path.relative_to(ROOT / top).as_posix()
        for top in ("compat", "patches")
        for path in (ROOT / top).glob("*/**/[!.]*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert expected <= set(run("python", "-c", code).split())


def test_a_command_that_needs_the_extra_says_so(run):
    assert "needs the 'check' extra" in run("vllm-compat", "cache", status=2)
