"""list, explain, verify and doctor, as a user runs them."""

import json
import os
import subprocess
import sys

import pytest

from vllm_compat._cli import _diagnosis, main
from vllm_compat._select.matrix import load_matrix

PACK = """
fair = patch("acme.fair", remove_when=released(">=0.34"), upstream="https://example.org/1")
fair.replace("vllm.a:f", lambda: "new", versions=">=0.20,<0.30")
typo = patch("acme.typo")
typo.replace("vllm.a:g", lambda: "new", versions="==0.28.0")
"""


@pytest.fixture
def acme(box):
    box.write(vllm__a="def f(): return 'old'")
    box.install("vllm", "0.28.0")
    box.pack(PACK)
    return box


def states(done):
    return {patch["id"]: patch["state"] for patch in json.loads(done.stdout)["patches"]}


def test_list_gives_the_contract_and_imports_no_vllm(acme):
    (acme.root / "vllm/__init__.py").write_text("raise SystemExit('imported')")
    done = acme.cli("list", "--pack", "pack", "--json")
    data = json.loads(done.stdout)
    assert (done.returncode, data["vllm"]) == (0, {"version": "0.28.0", "source": "installed"})
    assert (
        data["patches"][0].items()
        >= {
            "id": "acme.fair",
            "state": "selected",
            "why": "A test.",
            "targets": ["vllm.a:f"],
            "remove_when": "vllm is >=0.34",
        }.items()
    )


def test_list_for_another_release(acme):
    assert states(acme.cli("list", "--pack", "pack", "--vllm", "0.35.0", "--json")) == {
        "acme.fair": "obsolete",
        "acme.typo": "skipped",
    }
    table = acme.cli("list", "--pack", "pack", "--vllm", "0.9.0").stdout
    assert "no range covers vllm 0.9.0" in table
    assert "VCOMPAT_VLLM_VERSION" in table


@pytest.mark.parametrize("how", ["flag", "variable"])
def test_list_without_vllm_answers_from_the_lock(box, how):
    os.environ["VCOMPAT_DISABLE"] = ""
    assert set(states(box.cli("list", "--json")).values()) == {"skipped"}
    if how == "variable":
        box.set(VLLM_VERSION="0.35.0")
    listed = states(box.cli("list", "--json", *(["--vllm", "0.35.0"] if how == "flag" else [])))
    assert (listed["rejection-sampler.v1"], listed["rejection-sampler.v2"]) == (
        "obsolete",
        "selected",
    )


def test_list_apply_shows_what_takes_effect(acme):
    done = acme.cli("list", "--pack", "pack", "--apply", "--json")
    assert (done.returncode, states(done)) == (1, {"acme.fair": "active", "acme.typo": "failed"})


def test_list_takes_globs_and_gives_one_line_for_each_patch(acme):
    assert list(states(acme.cli("list", "*.t?po", "--json"))) == ["acme.typo"]
    lines = acme.cli("list", "acme.*").stdout.partition("DETAIL\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == ["acme.fair", "acme.typo"]
    details = acme.cli("list", "-v", "acme.fair").stdout
    assert all(fact in details for fact in ("why: A test.", "on vllm.a:f", "until vllm is >=0.34"))


def test_list_keeps_to_one_line_on_a_narrow_terminal(acme, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["list", "acme.*", "--vllm", "0.11.0"])
    lines = capsys.readouterr().out.partition("DETAIL\n")[2].splitlines()
    assert [len(line) <= 60 for line in lines] == [True, True]


def test_explain(acme):
    text = acme.cli("explain", "acme.fair").stdout
    for fact in ("A test.", "vllm is >=0.34", "https://example.org/1", ">=0.20,<0.30 (selected)"):
        assert fact in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("explain acme.fiar", "Did you mean acme.fair?"),
        ("list --vllm newest", "not a version"),
        ("list --pack absent", "does not load"),
        ("list --apply --vllm 0.35.0", "not allowed"),
        ("verify nothing.*", "No patch matches"),
        ("list nothing.*", "No patch matches"),
        ("lsit", "invalid choice"),
    ],
)
def test_bad_input_gets_one_line(acme, arguments, message):
    done = acme.cli(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_verify_tells_the_four_cases_apart(box):
    box.write(a="\n".join(f"def f{n}(): return {n == 1}" for n in range(8)))
    box.pack("""
        import importlib, os, time

        def make(id, n, result, **options):
            p = patch(id, **options)
            p.replace(f"a:f{n}", lambda: result)

            @p.probe
            def _():
                if id == "no-device":
                    raise CannotRun("there is no device")
                if id == "crashes":
                    os.abort()
                assert getattr(importlib.import_module("a"), f"f{n}")(), "wrong answer"

            return p

        patches = [
            make("cures", 0, True),
            make("fixed", 1, True),
            make("useless", 2, False),
            make("no-device", 3, True),
            make("gated", 4, True, when=Gate("it rains", lambda: False)),
            make("crashes", 5, True),
            make("no-target", 9, True),
            make("retired-early", 6, True, remove_when=exists("a:f6")),
        ]

        @make("async", 7, True).probe
        async def _():
            return importlib.import_module("a").f7()
    """)
    done = box.cli("verify", "--pack", "pack", "--json")
    results = {result["id"]: result for result in json.loads(done.stdout)["results"]}
    assert done.returncode == 1
    assert {name: result["verdict"] for name, result in results.items()} == {
        "cures": "needed",
        "fixed": "not-needed",
        "useless": "broken",
        "no-device": "cannot-run",
        "gated": "cannot-run",
        "crashes": "broken",
        "no-target": "broken",
        "async": "needed",
        "retired-early": "broken",
    }
    assert results["no-device"]["detail"] == "there is no device"
    assert "wrong answer" in results["cures"]["detail"]


def diagnosis(config=None):
    return "\n".join(f"{f.check}: {f.cause} | {f.fix}" for f in _diagnosis.examine(config))


def test_doctor_finds_nothing_in_a_sound_install_and_shows_no_secret(acme):
    os.environ["HF_TOKEN"] = "hf_secret"
    done = acme.cli("doctor")
    assert done.returncode == 0, done.stdout
    assert "0.28.0" in done.stdout
    assert "hf_secret" not in done.stdout


def test_doctor_without_vllm(box):
    done = box.cli("doctor", "--json")
    assert done.returncode == 1
    assert "not installed" in json.loads(done.stdout)["findings"][0]["cause"]


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("VLLM_PLUGINS", "", "Set VLLM_PLUGINS=vllm_compat"),
        ("VLLM_PLUGINS", "ascend, vllm_compat", "Set VLLM_PLUGINS=ascend,vllm_compat"),
        ("VCOMPAT_ENABLE", "acme.fiar", "Did you mean acme.fair?"),
        ("VCOMPAT_DISABLE", "pack:built-in", "which is no pack | Did you mean builtin?"),
        ("VCOMPAT_DISABLED", "all", "Did you mean VCOMPAT_DISABLE?"),
        ("VCOMPAT_PACKS", "absent", "'absent' does not load"),
        ("VCOMPAT_VLLM_VERSION", "0.99.0", "not tracked"),
        ("VCOMPAT_VLLM_VERSION", "0.1.dev5", "is unknown"),
        ("VCOMPAT_VLLM_VERSION", "newest", "not a version"),
    ],
)
def test_doctor_on_settings(acme, variable, value, expected):
    os.environ[variable] = value
    assert expected in diagnosis()


def test_doctor_only_notes_a_patch_that_stood_down(box):
    box.write(vllm__a="def f(): pass")
    box.install("vllm", "0.99.0")
    box.pack("patch('p', optional=True).replace('vllm.gone:f', id, versions='>=0.35')")
    os.environ["VCOMPAT_DISABLE"] = "pack:builtin"
    found = [(p.check, p.is_note) for p in _diagnosis.examine()]
    assert found == [("vllm", False), ("patch", True)]


def test_doctor_on_an_install_that_cannot_start_early(acme, monkeypatch, tmp_path):
    monkeypatch.setattr("site.getsitepackages", lambda: [str(tmp_path)])
    os.environ["VCOMPAT_EARLY"] = "1"
    assert "no site folder has vllm_compat.pth" in diagnosis()
    (tmp_path / "vllm_compat.pth").touch()
    assert diagnosis() == ""


def test_doctor_on_the_stack(acme):
    release = load_matrix().find("0.23.0")
    acme.install("vllm", "0.23.0")
    acme.install("torch", f"{release.ascend_torch}+cpu")
    assert f"vLLM 0.23.0 goes with {release.torch}" in diagnosis()
    acme.install("torch-npu", release.torch_npu)
    acme.install("vllm-ascend", "0.18.0")
    cann, stack = sorted(diagnosis().splitlines())
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD=0" in cann
    assert "vllm-ascend is 0.18.0" in stack
    (acme.root / "libascendcl.so").touch()
    os.environ["LD_LIBRARY_PATH"] = str(acme.root)
    assert "cann:" not in diagnosis()


def test_doctor_on_a_shadowing_folder(acme, tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    monkeypatch.chdir(tmp_path)
    assert f"{tmp_path}/vllm shadows the installed vLLM" in diagnosis()


EDITABLE = """
import sys, importlib.machinery as machinery
class Finder:
    def find_spec(name, path=None, target=None):
        return machinery.PathFinder.find_spec(name, [{!r}]) if name == "vllm" else None
sys.meta_path.append(Finder)
"""


def editable(box, name, checkout):
    box.install(name, "0.28.0")
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    (box.root / f"{name}-0.dist-info/direct_url.json").write_text(json.dumps(origin))


@pytest.mark.parametrize("command", [["vllm-compat"], ["python", "-m", "vllm_compat"]])
def test_doctor_beside_the_checkout_of_an_editable_vllm(box, tmp_path, command):
    checkout = tmp_path / "work/vllm"
    (checkout / "vllm").mkdir(parents=True)
    (checkout / "vllm/__init__.py").write_text("LLM = 1")
    editable(box, "vllm", checkout)
    box.write(sitecustomize=EDITABLE.format(str(checkout)))  # As setuptools installs it.

    def run(folder, program, *arguments):
        program = os.path.join(os.path.dirname(sys.executable), program)
        return subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)

    for folder, is_shadowed in ((tmp_path, False), (checkout, False), (checkout.parent, True)):
        assert run(folder, "python", "-c", "from vllm import LLM").returncode == is_shadowed
        report = run(folder, *command, "doctor").stdout
        assert (f"{checkout} has no __init__.py" in report) == is_shadowed
        assert "shadows" not in report


def test_a_folder_without_init_does_not_shadow_an_ordinary_install(acme, tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    monkeypatch.chdir(tmp_path)
    assert diagnosis() == ""


def test_doctor_on_stale_metadata_in_front_of_ours(acme):
    stale = acme.root / "vllm_compat-0.0.1.egg-info"
    stale.mkdir()
    (stale / "PKG-INFO").write_text("Name: vllm-compat\nVersion: 0.0.1\n")
    plugins = "import importlib.metadata as m; print(m.entry_points(group='vllm.general_plugins'))"
    assert "vllm_compat" not in acme.run(plugins).stdout
    assert f"{stale} is stale metadata, which hides " in diagnosis()
    assert "vllm_compat in vllm.general_plugins" in diagnosis()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="It needs tomllib.")
def test_doctor_on_an_entry_point_added_after_an_editable_install(acme, tmp_path):
    editable(acme, "plug", tmp_path)
    project = '\ufeff[project.entry-points."vllm_compat.packs"]\r\nmine = "pack"\r\n'
    (tmp_path / "pyproject.toml").write_bytes(project.encode())
    assert "lacks mine in vllm_compat.packs | Install plug again." in diagnosis()
    (acme.root / "plug-0.dist-info/entry_points.txt").write_text("[vllm_compat.packs]\nmine = pack")
    assert diagnosis() == ""


RUNNERS = {"V1": "vllm.v1.worker.gpu_model_runner", "V2": "vllm.v1.worker.gpu.model_runner"}


@pytest.mark.parametrize(
    ("present", "default", "setting", "patched", "expected"),
    [
        ("V2", None, "", "V1", [("targets the V1 model runner, but vllm 0.28.0 uses V2", False)]),
        ("V2", None, "", "V2", []),
        ("V1 V2", "bool = False", "", "V2", [("uses V1", False)]),
        ("V1 V2", "bool = False", "", "V1", []),
        ("V1 V2", "bool = False", "", "V1 V2", []),
        ("V1 V2", "bool = False", "1", "V1", [("uses V2", False)]),
        ("V1 V2", "bool | None = None", "", "V1", [("may choose V2", True)]),
        ("V1 V2", "bool | None = None", "0", "V1", []),
    ],
)
def test_doctor_on_a_patch_for_another_runner(box, present, default, setting, patched, expected):
    box.install("vllm", "0.28.0")
    box.write(vllm__envs=f"VLLM_USE_V2_MODEL_RUNNER: {default}")
    box.write(**{RUNNERS[name].replace(".", "__"): "def f(): pass" for name in present.split()})
    box.pack("\n".join(f"patch('{n}').wrap('{RUNNERS[n]}:f')(id)" for n in patched.split()))
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = setting
    found = [problem for problem in _diagnosis.examine() if problem.check == "runner"]
    for problem, (cause, is_note) in zip(found, expected, strict=True):
        assert (problem.cause.endswith(cause), problem.is_note) == (True, is_note)


def test_doctor_on_early_targets_and_an_explicit_cache(acme):
    acme.write(vllm__v1__engine__core="class EngineCore:\n def __init__(self): pass")
    acme.pack("p = patch('p'); p.wrap('vllm.v1.engine.core:EngineCore.__init__')(id)", "early")
    text = diagnosis('{"cache_dir": "/cache"}')
    assert "runs before vLLM loads plugins" in text
    assert "/cache bypasses the cache key" in text
