import pytest

from ascend_host import AscendHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    return AscendHost(tmp_path, monkeypatch)
