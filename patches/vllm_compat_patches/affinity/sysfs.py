"""What the kernel says about CPUs and devices. Whatever is missing or garbled counts as unknown."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from vllm_compat_patches.affinity.cpulist import MAX_LENGTH, parse_list

_HUAWEI = "0x19e5"
_ACCELERATOR_CLASS = "0x1200"
_ASCEND_MODELS = "0xd"  # Kunpeng's compression engine is a Huawei accelerator too.
_PCI = "sys/bus/pci/devices"


def _text(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(MAX_LENGTH + 1).strip()
    except OSError:
        return ""


def _list(path: Path) -> frozenset[int]:
    try:
        return parse_list(_text(path))
    except ValueError:
        return frozenset()


def _names(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path, prefix: str) -> list[int]:
    matches = (re.fullmatch(rf"{prefix}([0-9]{{1,3}})", name) for name in _names(folder))
    return sorted(int(match[1]) for match in matches if match)


def numa_nodes(root: Path) -> dict[int, frozenset[int]]:
    """The CPUs of each node. Numbers may have gaps, and a node may have only memory."""
    folder = root / "sys/devices/system/node"
    return {node: _list(folder / f"node{node}/cpulist") for node in _numbered(folder, "node")}


def cores(root: Path, cpus: Iterable[int]) -> dict[int, int]:
    """For each CPU, the first hardware thread of its core."""
    folder = root / "sys/devices/system/cpu"
    return {
        cpu: min(_list(folder / f"cpu{cpu}/topology/thread_siblings_list"), default=cpu)
        for cpu in cpus
    }


def node_of(root: Path, address: str) -> int | None:
    """The node of a PCIe device. The kernel writes -1 where the firmware does not say."""
    return min(_list(root / _PCI / address / "numa_node"), default=None)


def npu_models(root: Path) -> dict[str, str]:
    """The PCI device ID of each NPU by address. A container sees all of the host's here."""
    return {
        address: model
        for address in _names(root / _PCI)
        if _text(root / _PCI / address / "vendor") == _HUAWEI
        and _text(root / _PCI / address / "class").startswith(_ACCELERATOR_CLASS)
        and (model := _text(root / _PCI / address / "device")).startswith(_ASCEND_MODELS)
    }


def device_files(root: Path) -> list[int]:
    """The physical IDs of the NPUs that this process can open."""
    return _numbered(root / "dev", "davinci")
