import pytest

from sandbox import Sandbox


@pytest.fixture
def box(tmp_path):
    with Sandbox(tmp_path / "box") as sandbox:
        yield sandbox
