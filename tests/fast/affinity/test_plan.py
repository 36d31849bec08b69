import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_host import info_table, map_table, topo_table
from vllm_compat._cli import main
from vllm_compat_patches.affinity import binding
from vllm_compat_patches.affinity.cpulist import format_list
from vllm_compat_patches.affinity.host import Device, Host, survey
from vllm_compat_patches.affinity.plan import make_plan, share_out

NODES = {0: "0-7", 1: "8-15"}


def planned(allowed=range(16)):
    plan = make_plan(survey(allowed=frozenset(allowed)))
    return [format_list(share.cpus) for share in plan.shares], " | ".join(plan.warnings)


def test_devices_get_disjoint_cpus_of_their_own_node(host):
    host.nodes(NODES)
    host.cards([1, 0, 1, 0])
    assert planned() == (["8-11", "0-3", "12-15", "4-7"], "")


def test_the_cpu_set_is_honoured(host):
    host.nodes(NODES)
    host.cards([1, 0])
    assert planned([2, 3, 9]) == (["9", "2-3"], "")
    cpus, warnings = planned(range(4))
    assert cpus == ["0-1", "2-3"]
    assert warnings == "NPU 0: its NUMA node has no CPU that this process may use"


def test_the_threads_of_a_core_stay_together(host):
    host.nodes({0: "0-7"})
    host.cards([0, 0])
    for cpu in range(8):
        siblings = f"{cpu % 4},{cpu % 4 + 4}"
        host.write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    assert planned(range(8))[0] == ["0-1,4-5", "2-3,6-7"]


@pytest.mark.parametrize("nodes", [[0, 0, 1, 1], [-1] * 4], ids=["topology", "spread"])
@pytest.mark.parametrize("isolation", ["variable", "container", "container without npu-smi"])
def test_single_device_jobs_stay_apart(host, monkeypatch, nodes, isolation):
    host.nodes(NODES)
    host.pci("0000:75:00.0", 0, model="0xa250")  # Not an NPU.
    found = []
    for job in range(4):
        host.cards(nodes, only=None if isolation == "variable" else [job])
        if isolation == "variable":
            monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", str(job))
        elif "without" in isolation:
            (host.root / "bin/npu-smi").unlink()
        device_file = host.write(f"dev/davinci{job}", "")
        found += planned()[0]
        device_file.unlink()
    assert found == ["0-3", "4-7", "8-11", "12-15"]


def test_a_container_with_cpus_of_its_own_keeps_them_all(host):
    host.nodes(NODES)
    host.cards([0, 0, 1, 1], only=[1])
    assert planned(range(2, 6)) == (["2-5"], "")


@pytest.mark.parametrize(
    ("variables", "cpus", "warning"),
    [
        ({"RT_VISIBLE": "1,0"}, ["8-15", "0-7"], ""),
        ({"RT_VISIBLE": ""}, [], "no NPU is visible"),
        ({"RT_VISIBLE": "1, 0"}, ["8-15"], "is read as [1]"),
        ({"RT_VISIBLE": "1,1," + "9" * 5000}, ["8-15"], "is read as [1]"),
        ({"RT_VISIBLE": "0,6"}, ["0-7"], "names NPU 6, which is not here"),
        ({"VISIBLE": "6"}, ["8-15"], ""),
        ({"VISIBLE": "3,6", "RT_VISIBLE": "1"}, ["8-15"], ""),
        ({"VISIBLE": "1"}, ["0-7", "8-15"], "is ignored"),
        ({"VISIBLE": "Ascend910-3"}, ["0-7", "8-15"], "is ignored"),
    ],
)
def test_visible_devices(host, monkeypatch, variables, cpus, warning):
    host.nodes(NODES)
    chips = [(3, 0, "0000:01:00.0"), (6, 0, "0000:81:00.0")]
    host.npu_smi({"info -m": map_table(chips), "info": info_table(chips)})
    for node, chip in enumerate(chips):
        host.pci(chip[2], node)
    for name, value in variables.items():
        monkeypatch.setenv(f"ASCEND_{name}_DEVICES", value)
    found, warnings = planned()
    assert found == cpus
    assert warning in warnings if warning else not warnings


@pytest.mark.parametrize("board", ["info -t board -i 3 -c 0", "info -t board -i 3"])
def test_the_board_gives_an_address_that_the_overview_lacks(host, board):
    host.nodes(NODES)
    host.pci("0000:c4:00.0", 1)
    host.npu_smi({"info -m": map_table([(3, 0, "")]), board: "PCIe Bus Info : 0000:C4:00.0"})
    assert planned()[0] == ["8-15"]


@pytest.mark.parametrize("rows", [(0, 1), (3, 4)], ids=["logical IDs", "card IDs"])
def test_the_topology_table_stands_in_for_sysfs(host, rows):
    host.nodes(NODES)
    topo = topo_table(dict(zip(rows, ["8-15", "0-7"], strict=True)))
    chips = [(3, 0, "0000:01:00.0"), (4, 0, "0000:02:00.0")]
    host.npu_smi({"info": info_table(chips), "info -t topo": topo})
    assert planned()[0] == ["8-15", "0-7"]


def test_unknown_devices_fill_the_emptiest_nodes_that_have_cpus(host):
    host.nodes({0: "0-7", 1: "", 4: "8-15"})
    host.cards([0, -1, 0, 1])
    assert planned()[0] == ["0-3", "8-11", "4-7", "12-15"]


def test_without_nodes_the_allowed_cpus_are_sliced(host, monkeypatch):
    monkeypatch.setenv("VCOMPAT_NPU_COUNT", "3")
    assert planned([1, 2, 3, 5, 7, 8, 9])[0] == ["1-2", "3,5", "7-9"]
    cpus, warnings = planned([4, 6])
    assert cpus == ["4", "6", "4"]
    assert "NPU 0,2: there are fewer CPUs than NPUs" in warnings


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        (None, "cannot be run"),
        ("exit 3", "ended with status 3"),
        (r"printf '\377\376 dcmi failed\n'", "nothing that can be read"),
        ("yes", "more than 1 MiB"),
        ("exec >&-; sleep 600", "no answer within 1 s"),
    ],
)
def test_a_broken_npu_smi_gives_a_warning_and_the_spread(host, monkeypatch, script, warning):
    host.nodes(NODES)
    monkeypatch.setenv("VCOMPAT_NPU_SMI_TIMEOUT", "1" if "sleep" in str(script) else "60")
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "5")
    if script:
        host.program("npu-smi", script)
    cpus, warnings = planned()
    assert cpus == ["10-11"]
    assert warning in warnings
    assert "assuming that the host has 8 NPUs" in warnings


def test_a_hung_npu_smi_is_asked_once_and_leaves_no_process(host, monkeypatch):
    monkeypatch.setenv("VCOMPAT_NPU_SMI_TIMEOUT", "1")
    host.program("npu-smi", f"echo $$ >> {host.root}/pids; sleep 600")
    assert "no answer within 1 s" in planned()[1]
    (pid,) = (host.root / "pids").read_text().split()
    assert not Path("/proc", pid).exists()


@pytest.mark.parametrize(
    "name", ["VCOMPAT_NPU_COUNT", "VCOMPAT_NPU_SMI_TIMEOUT", "VCOMPAT_AFFINITY_MIN_CPUS"]
)
@pytest.mark.parametrize("value", ["0", "-1", "many", "1e9", "9" * 5000])
def test_a_bad_setting_is_named_and_ignored(host, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert f"{name}={value[:20]!r} is ignored" in planned()[1]


@given(
    device_nodes=st.lists(st.none() | st.integers(0, 4), min_size=1, max_size=16),
    cpu_nodes=st.lists(st.integers(0, 3), min_size=48, max_size=48),
    allowed=st.frozensets(st.integers(0, 47), min_size=1),
)
def test_shares_are_allowed_local_and_disjoint_where_they_can_be(device_nodes, cpu_nodes, allowed):
    nodes = {n: frozenset(c for c in range(48) if cpu_nodes[c] == n) for n in range(4)}
    devices = [Device(index, index, node=node) for index, node in enumerate(device_nodes)]
    shares = share_out(Host(devices, allowed, nodes, {cpu: cpu % 24 for cpu in range(48)}))
    assert list(shares) == list(range(len(devices)))
    for index, share in shares.items():
        pool = nodes[share.device.node] & allowed
        assert share.cpus
        assert share.cpus <= pool
        if nodes.get(device_nodes[index], frozenset()) & allowed:
            assert share.device.node == device_nodes[index]
        neighbours = [s.cpus for s in shares.values() if s.device.node == share.device.node]
        assert sum(map(len, neighbours)) == max(len(pool), len(neighbours))
        assert frozenset().union(*neighbours) == pool


def test_the_command_says_where_each_answer_came_from(host, capsys):
    host.nodes(NODES)
    host.cards([1, -1])
    assert main(["affinity", "--cpus", "0-15", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [
        (d["npu"], d["pcie"], d["node"], d["cpus"], d["source"]) for d in report["devices"]
    ] == [
        (0, "0000:a0:00.0", 1, "8-15", "sysfs numa_node"),
        (1, "0000:a1:00.0", 0, "0-7", "even spread"),
    ]
    assert main(["affinity", "--cpus", "0-15"]) == 0
    printed = capsys.readouterr()
    assert "0000:a0:00.0  1     8-15  sysfs numa_node" in printed.out
    assert [bool(device["unbound"]) for device in report["devices"]] == [False, True]
    assert "rank 1 stays unbound: no allowed CPU is known to be near" in printed.out
    assert "warning: NPU 1: its NUMA node is unknown" in printed.err


@pytest.mark.parametrize("cpus", ["", "7-2", "all"])
def test_the_command_refuses_a_bad_cpu_list(host, capsys, cpus):
    assert main(["affinity", "--cpus", cpus]) == 2
    assert "Write it like" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("nodes", "cards", "allowed", "conf", "outcome"),
    [
        (NODES, [1, 0], range(16), "", "CPUs 8-15"),
        (NODES, [1, 0], range(13), " ", "CPUs 8-12"),
        (NODES, [1, 0], range(12), "", "unbound: it would get 4 CPUs"),
        (NODES, [1] * 8, range(16), "", "unbound: it would get 1 CPUs"),
        (NODES, [-1, 0], range(16), "", "unbound: no allowed CPU is known to be near"),
        ({**NODES, 2: "16-23"}, [2, 0], range(16), "", "unbound: no allowed CPU is known"),
        (NODES, [1, 0], range(8, 16), "", "unbound: the allowed CPUs do not span"),
        ({0: "0-15"}, [0, 0], range(16), "", "unbound: the allowed CPUs do not span"),
        ({}, [0, 0], range(16), "", "unbound: the allowed CPUs do not span"),
        (NODES, [1, 0], range(16), "1,npu0:0-3", "unbound: CPU_AFFINITY_CONF is set"),
        (NODES, [1, 0], range(16), "0", "unbound: CPU_AFFINITY_CONF is set"),
    ],
)
def test_a_worker_is_bound_unasked_only_where_that_helps(
    host, monkeypatch, caplog, nodes, cards, allowed, conf, outcome
):
    host.nodes(nodes)
    host.cards(cards)
    host.allow(allowed)
    monkeypatch.setenv("CPU_AFFINITY_CONF", conf)
    with caplog.at_level("INFO"), mock.patch("os.sched_setaffinity") as system_call:
        binding.bind_worker(0)
    assert outcome in caplog.text
    given = {f"CPUs {format_list(call.args[1])}" for call in system_call.mock_calls}
    assert given == (set() if "unbound" in outcome else {outcome})


@pytest.mark.parametrize(
    ("allowed", "cpus"),
    [(range(16), ["8-15", "8-15", "0-7"]), (range(11), ["0-10", "0-10", "0-7"])],
)
def test_numa_bind_widens_a_share_that_is_too_small(host, allowed, cpus):
    host.nodes(NODES)
    host.cards([1, 1, 0])
    host.allow(allowed)
    assert [format_list(share.cpus) for share in binding.shares_of()] == cpus


BIND_WITH_A_THREAD = """
import json, os, sys, threading
from vllm_compat_patches.affinity.binding import bind_worker

thread = threading.Thread(target=threading.Event().wait, daemon=True)
thread.start()
bind_worker(0)
bind_worker(0)
assert not {"torch", "vllm"} & set(sys.modules)
print(json.dumps([sorted(os.sched_getaffinity(t)) for t in (0, thread.native_id)]))
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_binding_moves_every_thread_of_a_real_process(host, monkeypatch):
    first, *others = sorted(os.sched_getaffinity(0))
    host.nodes({0: format_list(others), 1: first})
    host.cards([0, 1])
    monkeypatch.setenv("VCOMPAT_AFFINITY_MIN_CPUS", "1")
    for device, cpus in enumerate([others, [first]]):
        monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", str(device))
        printed = subprocess.check_output([sys.executable, "-c", BIND_WITH_A_THREAD])
        assert json.loads(printed) == [cpus, cpus]
