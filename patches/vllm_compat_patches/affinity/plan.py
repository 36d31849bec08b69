"""Sharing out the CPUs.

Every device of the host gets its share, whether this job uses it or not. Jobs that know nothing of
each other then arrive at one plan, and stay off each other's CPUs.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_compat_patches.affinity import settings, visible
from vllm_compat_patches.affinity.cpulist import format_list
from vllm_compat_patches.affinity.host import Device, Host

SPREAD = "even spread"
SLICE = "slice of the allowed CPUs"


@dataclass(frozen=True)
class Share:
    device: Device
    cpus: frozenset[int]


@dataclass(frozen=True)
class Plan:
    #: The shares of this process's devices, in the order in which it numbers them.
    shares: list[Share]
    #: What chose those devices.
    chosen_by: str
    warnings: list[str]


def _competitors(host: Host) -> list[Device]:
    """The devices that need some of our CPUs, in an order that every container agrees on."""
    everything = frozenset().union(*host.nodes.values())

    def competes(device: Device) -> bool:
        # A CPU set that cuts into a node was made for this container, not for its neighbours.
        near = everything if device.node is None else host.nodes.get(device.node, everything)
        return device.logical is not None or near <= host.allowed

    devices = list(filter(competes, host.devices))
    if all(device.address for device in devices):  # Bus numbers also tend to rise with the node.
        devices.sort(key=lambda device: (device.address, device.chip))
    return devices


def _placed(devices: list[Device], nodes: Sequence[int]) -> list[Device]:
    """Put the devices that have no usable node on the emptiest ones, neighbours together."""
    if not nodes:
        return [replace(device, node=None, source=SLICE) for device in devices]
    load = Counter(device.node for device in devices)
    vacancies = []
    for _ in range(sum(device.node not in nodes for device in devices)):
        vacancies.append(min(nodes, key=load.__getitem__))
        load[vacancies[-1]] += 1
    vacancy = iter(sorted(vacancies))
    return [
        device if device.node in nodes else replace(device, node=next(vacancy), source=SPREAD)
        for device in devices
    ]


def _divided(cpus: frozenset[int], count: int, cores: Mapping[int, int]) -> list[frozenset[int]]:
    """Cut into `count` parts, keeping the threads of a core together if there are enough cores."""
    threads = defaultdict(list)
    for cpu in sorted(cpus):
        threads[cores.get(cpu, cpu)].append(cpu)
    units = list(threads.values())
    if len(units) < count:
        units = [[cpu] for unit in units for cpu in unit]
    if len(units) < count:
        return [frozenset(units[index % len(units)]) for index in range(count)]
    return [
        frozenset().union(*units[index * len(units) // count : (index + 1) * len(units) // count])
        for index in range(count)
    ]


def share_out(host: Host) -> dict[int, Share]:
    """The share of each device that has a logical ID."""
    pools = host.pools()
    tenants = defaultdict(list)
    for device in _placed(_competitors(host), sorted(pools)):
        tenants[device.node].append(device)
    shares = {}
    for node, devices in tenants.items():
        parts = _divided(host.allowed if node is None else pools[node], len(devices), host.cores)
        for device, cpus in zip(devices, parts, strict=True):
            if device.logical is not None:
                shares[device.logical] = Share(device, cpus)
    return dict(sorted(shares.items()))


def _chosen(shares: dict[int, Share], warnings: list[str]) -> tuple[Sequence[int], str]:
    if (logical := visible.logical_ids(warnings)) is not None:
        return logical, visible.LOGICAL
    if physical := visible.physical_ids(warnings):
        matching = [key for key, share in shares.items() if share.device.physical in physical]
        if len(matching) == len(physical):
            return matching, visible.PHYSICAL
        warnings.append(f"{visible.PHYSICAL} is ignored: it names an NPU that is not here")
    return list(shares), "default"


def _doubts(host: Host, shares: dict[int, Share], used: list[int]) -> list[str]:
    known = {device.logical for device in host.devices if device.node is not None}
    holders = Counter(cpu for share in shares.values() for cpu in share.cpus)
    guessed = {key for key in used if shares[key].device.source in (SPREAD, SLICE)}
    doubts = {
        "its NUMA node is unknown, so its CPUs are a guess": guessed - known,
        "its NUMA node has no CPU that this process may use": guessed & known,
        "there are fewer CPUs than NPUs, so its CPU is shared": {
            key for key in used if any(holders[cpu] > 1 for cpu in shares[key].cpus)
        },
    }
    return [f"NPU {format_list(keys)}: {doubt}" for doubt, keys in doubts.items() if keys]


def make_plan(host: Host, devices: Sequence[int] | None = None) -> Plan:
    """Plan for these logical IDs, or else for the visible devices."""
    warnings = list(host.warnings)
    shares = share_out(host)
    wanted, chosen_by = _chosen(shares, warnings) if devices is None else (devices, "vLLM")
    used = [key for key in wanted if key in shares]
    if absent := set(wanted) - set(used):
        warnings.append(f"{chosen_by} names NPU {format_list(absent)}, which is not here")
    if not used:
        warnings.append("no NPU is visible")
    return Plan([shares[key] for key in used], chosen_by, warnings + _doubts(host, shares, used))


def why_unbound(host: Host, share: Share) -> str | None:
    """Why a worker that did not ask for binding may be better off without it, if it may be."""
    if settings.user_binds():
        return f"{settings.USERS_BINDING} is set, so torch_npu does the binding"
    if len(host.pools()) < 2:
        return "the allowed CPUs do not span NUMA nodes, so binding brings it no closer to its NPU"
    if share.device.source == SPREAD:
        return "no allowed CPU is known to be near its NPU"
    if len(share.cpus) < host.min_cpus:
        return f"it would get {len(share.cpus)} CPUs, and {settings.MIN_CPUS} is {host.min_cpus}"
    return None


def widened(host: Host, share: Share) -> Share:
    """For a worker that did ask: a share that is too small grows to its node, or to every CPU."""
    for cpus in (share.cpus, host.pools().get(share.device.node or 0, frozenset())):
        if len(cpus) >= host.min_cpus:
            return replace(share, cpus=cpus)
    return replace(share, cpus=host.allowed)
