import pytest

from scanning import NEW, OLD, write


@pytest.fixture(autouse=True)
def releases(tmp_path, monkeypatch):
    write(tmp_path / "old", OLD)
    write(tmp_path / "new", NEW)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
