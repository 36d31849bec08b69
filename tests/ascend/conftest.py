from functools import partial
from importlib import metadata

import pytest

from ascend_processes import Process, start_front_end, start_worker
from ascend_stack import CHIPS, MACHINES, RELEASES, Stack, load_common_libraries
from vllm_compat.testing.models import make_tiny_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    load_common_libraries()
    return make_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def stacks(tmp_path_factory):
    return {release: Stack(tmp_path_factory.mktemp("stack"), release) for release in RELEASES}


@pytest.fixture(scope="session")
def configs():
    """What each front end gave its workers, by release and chip."""
    return {}


class Server:
    """A front end and two workers with no settings, and a worker that never loads vllm-compat."""

    def __init__(self, stack, chip, model):
        self.release, self.chip = stack.release, chip
        self.front_end = Process(stack, chip, "x86", partial(start_front_end, model))
        start = partial(start_worker, self.front_end.started)
        self.workers = {machine: Process(stack, chip, machine, start) for machine in MACHINES}
        (ascend,) = metadata.distributions(name="vllm_ascend", path=[str(stack.site)])
        only_ascend = ",".join(entry.name for entry in ascend.entry_points)
        self.control = Process(stack, chip, "x86", start, VLLM_PLUGINS=only_ascend)


@pytest.fixture(scope="session", params=[f"{r}-{chip}" for r in RELEASES for chip in CHIPS])
def server(request, stacks, model, configs):
    release, chip = request.param.split("-")
    server = Server(stacks[release], chip, model)
    configs[release, chip] = server.front_end.started
    yield server
    for process in (server.front_end, server.control, *server.workers.values()):
        process.stop()


@pytest.fixture(params=MACHINES)
def worker(request, server):
    return server.workers[request.param]


@pytest.fixture(scope="session")
def worker_with(stacks, model, configs):
    """Starts an A2's worker with these variables."""

    def started(release, **variables):
        stack = stacks[release]
        if (release, "A2") not in configs:
            with Process(stack, "A2", "x86", partial(start_front_end, model)) as front_end:
                configs[release, "A2"] = front_end.started
        start = partial(start_worker, configs[release, "A2"])
        return Process(stack, "A2", "x86", start, **variables)

    return started
