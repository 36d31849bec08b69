"""The processes of a server on an Ascend stack, started by vLLM's own code and kept for questions.

Each is a fork of the test process, which has imported torch but never vLLM. So it starts as a
spawned one does, and vllm-compat and vllm-ascend both arrive through their entry points.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import cloudpickle
import pytest

import vllm_compat
from ascend_host import AscendHost

_SECONDS = 600
NODES = {0: "0-15", 1: "16-31"}


def _outcome(function):
    try:
        return pickle.dumps((function(), None))
    except BaseException:
        return pickle.dumps((None, traceback.format_exc()))


def _answer(pipe, function):
    """In a fork, so that no question changes the answer to the next."""
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            pipe.send_bytes(pickle.dumps((None, f"It died with status {status}.")))
        return
    pipe.send_bytes(_outcome(function))
    os._exit(0)


class Process:
    """One that has run `start`, on a host with two NUMA nodes and an NPU on each."""

    def __init__(self, stack, chip, machine, start, **variables):
        self.stack, self.chip, self.machine = stack, chip, machine
        self.folder = Path(tempfile.mkdtemp(dir=stack.folder))
        self.variables = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("VCOMPAT_", "VLLM_"))},
            **dict.fromkeys(("HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"), "1"),
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HOME": str(self.folder),
            "VCOMPAT_STATE_DIR": str(self.folder / "state"),
            **variables,
        }
        stack.build_for(chip)
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(theirs, start), daemon=True
        )
        self._process.start()
        theirs.close()
        try:
            self.started = self._receive()
        except BaseException:
            self.stop()
            raise
        self.start_up_log = self.log()

    def _settle_in(self):
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update(self.variables)
        sys.dont_write_bytecode = False
        log = open("log", "a", buffering=1)  # noqa: SIM115
        sys.stdout = sys.stderr = log
        logging.root.handlers.clear()  # pytest's, which would swallow our warnings.
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        host = AscendHost(self.folder, pytest.MonkeyPatch())
        os.environ["VCOMPAT_AFFINITY_ROOT"] = "."  # The digest holds it, so all give the same.
        host.nodes(NODES)
        host.cards([1, 0])
        host.allow(range(32))
        self.stack.enter(self.chip, self.machine)

    def _serve(self, pipe, start):
        self._pipe.close()
        multiprocessing.current_process().daemon = False  # Probes start ranks.
        gc.disable()  # A collection would copy every page that the fork shares.
        pipe.send_bytes(_outcome(lambda: self._settle_in() or start()))
        while True:
            _answer(pipe, cloudpickle.loads(pipe.recv_bytes()))

    def _receive(self):
        assert self._pipe.poll(_SECONDS), f"No answer. The log:\n{self.log()}"
        result, error = pickle.loads(self._pipe.recv_bytes())
        assert not error, f"{error}\nThe log ends:\n{self.log()[-3000:]}"
        return result

    def run(self, function):
        self._pipe.send_bytes(cloudpickle.dumps(function))
        return self._receive()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def command(self, *words):
        """Run vllm-compat beside it, as its operator would."""
        self.stack.build_for(self.chip)
        return subprocess.run(
            [sys.executable, "-m", "vllm_compat", *words],
            cwd=self.folder,
            env={**self.variables, **self.stack.operators_variables()},
            capture_output=True,
            text=True,
        )

    def stop(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def statuses():
    return {status.id: status for status in vllm_compat.status()}


def start_front_end(model):
    """Load plugins and let the platform configure the engine. Returns the config, pickled."""
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # A new process has no stand-ins.
    arguments = EngineArgs(str(model), skip_tokenizer_init=True, dtype="half", enforce_eager=True)
    return pickle.dumps(arguments.create_engine_config())


WORKER, _FOR_GOOD = None, ExitStack()


def start_worker(pickled_config):
    """Platform patches, kernel overrides and worker patches, then the imports of a model's load."""
    global WORKER
    from vllm.config import set_current_vllm_config
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    wrapper = WorkerWrapperBase(rpc_rank=0)
    arguments = {
        "vllm_config": pickle.loads(pickled_config),
        "distributed_init_method": f"file://{os.getcwd()}/store",
        "is_driver_worker": True,
    }
    wrapper.init_worker([{**arguments, "rank": 0, "local_rank": 0}])
    WORKER = wrapper.worker
    _FOR_GOOD.enter_context(set_current_vllm_config(WORKER.vllm_config))
    import_module("vllm.model_executor.models.qwen3")
    return type(WORKER).__name__
