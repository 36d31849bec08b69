"""Each rule has a file here, with a table `CASES`, and a test that takes `case` gets each row."""

import pytest


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", metafunc.module.CASES, ids=str)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VCOMPAT_VLLM_VERSION", raising=False)
