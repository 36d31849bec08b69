"""list, explain, verify and doctor, as a user runs them."""

import json
import os

import pytest

from vllm_compat._cli import _diagnosis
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


def test_doctor_on_early_targets_and_an_explicit_cache(acme):
    acme.write(vllm__v1__engine__core="class EngineCore:\n def __init__(self): pass")
    acme.pack("p = patch('p'); p.wrap('vllm.v1.engine.core:EngineCore.__init__')(id)", "early")
    text = diagnosis('{"cache_dir": "/cache"}')
    assert "runs before vLLM loads plugins" in text
    assert "/cache bypasses the cache key" in text
