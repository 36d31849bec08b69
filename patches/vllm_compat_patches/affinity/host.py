"""A survey of the host: its NPUs, the NUMA node of each, and the CPUs that this process may use."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vllm_compat_patches.affinity import settings, sysfs, visible
from vllm_compat_patches.affinity.npu_smi import NpuSmi
from vllm_compat_patches.affinity.tables import Chip

ASSUMED_COUNT = 8


@dataclass(frozen=True)
class Device:
    #: The ID in ASCEND_RT_VISIBLE_DEVICES. None for a device that only another container has.
    logical: int | None
    #: The ID in ASCEND_VISIBLE_DEVICES and in /dev/davinciN.
    physical: int | None
    chip: int = 0
    address: str | None = None
    node: int | None = None
    #: Where `node` came from.
    source: str = ""


@dataclass(frozen=True)
class Host:
    devices: list[Device]
    allowed: frozenset[int]
    nodes: Mapping[int, frozenset[int]]
    #: For each CPU, a number that it shares with the other threads of its core.
    cores: Mapping[int, int] = field(default_factory=dict)
    #: Where `devices` came from.
    source: str = ""
    warnings: list[str] = field(default_factory=list)
    #: The fewest CPUs that a worker is ever confined to.
    min_cpus: int = 1

    def pools(self) -> dict[int, frozenset[int]]:
        """The allowed CPUs of each node that has any."""
        usable = {node: cpus & self.allowed for node, cpus in self.nodes.items()}
        return {node: cpus for node, cpus in usable.items() if cpus}


def _physical_ids(chips: list[Chip], root: Path) -> list[int | None]:
    if all(chip.physical is not None for chip in chips):
        return [chip.physical for chip in chips]
    if len(files := sysfs.device_files(root)) == len(chips):
        return list(files)
    one_per_card = len({chip.card for chip in chips}) == len(chips)
    return [chip.card if one_per_card else chip.logical for chip in chips]


def _located(device: Device, root: Path) -> Device:
    node = sysfs.node_of(root, device.address) if device.address else None
    return device if node is None else replace(device, node=node, source="sysfs numa_node")


def _near(device: Device, cpus: frozenset[int], nodes: Mapping[int, frozenset[int]]) -> Device:
    node = max(nodes, key=lambda node: len(nodes[node] & cpus))
    if device.node is not None or not nodes[node] & cpus:
        return device
    return replace(device, node=node, source="npu-smi info -t topo")


def _from_chips(
    chips: list[Chip], smi: NpuSmi, root: Path, nodes: Mapping[int, frozenset[int]]
) -> list[Device]:
    chips = sorted(chips, key=lambda chip: chip.logical or 0)
    devices = [
        _located(Device(chip.logical, physical, chip.chip, chip.address), root)
        for chip, physical in zip(chips, _physical_ids(chips, root), strict=True)
    ]
    if nodes and any(device.node is None for device in devices):
        devices = [_near(*pair, nodes) for pair in zip(devices, smi.affinities(chips), strict=True)]
    addresses = Counter(device.address for device in devices)
    if None in addresses:
        return devices
    # In a container npu-smi lists only the container's own devices. The others need CPUs too.
    chips_per_address = max(addresses.values())
    return devices + [
        _located(Device(None, None, chip, address), root)
        for address in sysfs.npu_models(root)
        if address not in addresses
        for chip in range(chips_per_address)
    ]


def _without_npu_smi(root: Path, in_use: bool, warnings: list[str]) -> tuple[list[Device], str]:
    """Number the devices in a way that does not depend on which of them this job uses."""
    files = sysfs.device_files(root)
    own = files or visible.physical_ids([]) or []
    named = own or visible.logical_ids([]) or []
    source = settings.NPU_COUNT
    count = settings.npu_count(warnings)
    if count is None:
        on_bus = len(sysfs.npu_models(root))
        count, source = max((on_bus, "the PCI bus"), (len(files), "/dev/davinci*"))
    if not count and (named or in_use):
        count, source = ASSUMED_COUNT * (max(named, default=0) // ASSUMED_COUNT + 1), "a guess"
        warnings.append(f"assuming that the host has {count} NPUs; set {settings.NPU_COUNT}")
    count = max(count, max(own, default=-1) + 1)
    logical = {physical: index for index, physical in enumerate(own or range(count))}
    return [Device(logical.get(physical), physical) for physical in range(count)], source


def survey(*, in_use: bool = False, allowed: frozenset[int] | None = None) -> Host:
    """Look at this machine. `in_use` says that there is an NPU, even if none can be found."""
    root = settings.root()
    warnings: list[str] = []
    nodes = sysfs.numa_nodes(root)
    smi = NpuSmi(warnings)
    chips, source = smi.chips()
    if 0 < len(chips) <= settings.MAX_DEVICES:
        devices = _from_chips(chips, smi, root, nodes)
    else:
        devices, source = _without_npu_smi(root, in_use, warnings)
    # The kernel keeps a thread's affinity inside its cgroup's CPU set, so this honours both.
    allowed = allowed or frozenset(os.sched_getaffinity(0))
    floor = settings.min_cpus(warnings)
    return Host(devices, allowed, nodes, sysfs.cores(root, allowed), source, warnings, floor)
