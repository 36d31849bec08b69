"""Run engines on a two-node Ray cluster of its own. Usage: ray_cluster.py REQUEST RESULT.

A program, so that the cluster and its engines can share a network namespace. The request holds
the extra variables of each node, and the arguments of each ``run_engine``.
"""

import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from vllm_compat.testing import reference_environment
from vllm_compat.testing.engine import EngineFailed, run_engine


def attempt(arguments):
    try:
        return dataclasses.asdict(run_engine(**arguments, distributed_executor_backend="ray"))
    except EngineFailed as failure:
        return {"failed": True, "timed_out": failure.timed_out, "log": failure.log}


def main(request, folder):
    os.environ.update(
        reference_environment(),
        RAY_TMPDIR=folder,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps Ray on 127.0.0.1.
        RAY_DEDUP_LOGS="0",
    )
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Ray's API server starts even with the dashboard and usage statistics off, and then asks
    # cloud metadata addresses where it runs. vLLM has no use for it.
    Node.start_api_server = lambda *args, **kwargs: None
    cluster = Cluster()
    try:
        for variables in request["nodes"]:
            with mock.patch.dict(os.environ, variables):
                cluster.add_node(
                    node_ip_address="127.0.0.1",
                    num_cpus=0,
                    num_gpus=0,
                    resources={"NPU": 1},
                    object_store_memory=80 * 2**20,
                    include_dashboard=False,
                    no_monitor=True,
                )
        os.environ["RAY_ADDRESS"] = cluster.address
        return {name: attempt(arguments) for name, arguments in request["engines"].items()}
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    request, result = map(Path, sys.argv[1:])
    # Not under pytest's folder: the path of a Unix socket is limited to 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        result.write_text(json.dumps(main(json.loads(request.read_text()), folder)))
