from importlib import import_module

import pytest

import vllm_compat
from one_patch import applied
from vllm_compat_patches.rejection_sampler import V1, V2

RUNNERS = [
    pytest.param("v1", marks=pytest.mark.vllm(">=0.11,<0.34")),
    pytest.param("v2", marks=pytest.mark.vllm(">=0.22")),
]


def pytest_generate_tests(metafunc):
    """Each test runs on both runners, unless its name ends with one."""
    if "runner_name" in metafunc.fixturenames:
        own = [runner for runner in RUNNERS if metafunc.function.__name__.endswith(runner.values)]
        metafunc.parametrize("runner_name", own or RUNNERS, scope="module")


@pytest.fixture(scope="module")
def unpatched(runner_name):
    """The name of a runner whose sampler is imported and as upstream wrote it."""
    import_module(V1 if runner_name == "v1" else V2)
    vllm_compat.revert()
    return runner_name


@pytest.fixture(scope="module")
def runner(unpatched):
    """The name of a runner whose sampler the runtime has patched."""
    with applied(f"rejection-sampler.{unpatched}"):
        yield unpatched


@pytest.fixture(autouse=True)
def torch():
    module = import_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def batches():
    return import_module("sampler_batch")
