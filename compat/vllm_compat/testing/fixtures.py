"""pytest fixtures. Ask for them with ``pytest_plugins = ["vllm_compat.testing.fixtures"]``."""

from __future__ import annotations

from pathlib import Path

import pytest

from vllm_compat.testing import reference_environment
from vllm_compat.testing.models import make_tiny_model


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of a random two-layer Qwen3 with 256 tokens. Nothing is downloaded."""
    return make_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def tiny_draft_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A draft model for ``tiny_model``, some of whose proposals are right and some wrong."""
    return make_tiny_model(tmp_path_factory.mktemp("tiny-draft-model"), noise=0.05)


@pytest.fixture
def reference_platform(monkeypatch: pytest.MonkeyPatch) -> None:
    """Put the processes that a test starts on the reference platform.

    It holds for the test's own process only if that has not imported vLLM yet.
    """
    for name, value in reference_environment().items():
        monkeypatch.setenv(name, value)
