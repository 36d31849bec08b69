import pytest

import vllm_compat


@pytest.fixture(scope="module", autouse=True)
def imported_once():
    """Unpatched vLLM in this process. Ranks are forks of it, and so start in milliseconds."""
    from vllm.platforms import current_platform  # noqa: F401

    from vllm_compat_patches.distributed.probes import load_coordinator

    load_coordinator()
    vllm_compat.revert()
