import pytest

from index_server import Index, isolate


@pytest.fixture(autouse=True)
def index(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Index() as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        yield server
