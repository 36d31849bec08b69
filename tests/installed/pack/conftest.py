import pytest

import vllm_compat


@pytest.fixture(scope="module", autouse=True)
def pristine_vllm():
    """vLLM with its platform chosen, and without the patches that choosing it has applied."""
    from vllm.platforms import current_platform  # noqa: F401

    vllm_compat.revert()
