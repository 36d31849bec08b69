"""A stand-in for an Ascend host: a sysfs tree and an npu-smi, in a folder."""

import os

from vllm_compat_patches.affinity import binding

VARIABLES = (
    *("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES", "CPU_AFFINITY_CONF"),
    *("VCOMPAT_NPU_COUNT", "VCOMPAT_AFFINITY_MIN_CPUS"),
)
RULE = "+======================+==============+=================+\n"


def map_table(chips):
    """For (card, chip, address) in logical order, each card with its controller."""
    rows = [("NPU ID", "Chip ID", "Chip Logic ID", "Chip Name")]
    rows += [(card, chip, n, "Ascend 910B2") for n, (card, chip, _) in enumerate(chips)]
    rows += [(card, 9, "-", "Mcu") for card in {card for card, _, _ in chips}]
    return "".join("\t" + "".join(f"{cell:<18}" for cell in row) + "\n" for row in rows)


def info_table(chips):
    text = f"{RULE}| NPU   Name | Health | Power(W)  |\n| Chip | Bus-Id | AICore(%) |\n{RULE}"
    for card, chip, address in chips:
        text += f"| {card}  910B2 | OK | 88.0 |\n| {chip} | {address.upper()} | 0 |\n{RULE}"
    return text


def topo_table(affinities):
    text = "    " + "".join(f"NPU{row}    " for row in affinities) + "CPU Affinity\n"
    for row, cpus in affinities.items():
        text += f"NPU{row}    " + "HCCS    " * len(affinities) + f"{cpus}\n"
    return text


class AscendHost:
    def __init__(self, root, monkeypatch):
        self.root, self._monkeypatch = root, monkeypatch
        (root / "bin").mkdir()
        monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.defpath}")
        monkeypatch.setenv("VCOMPAT_AFFINITY_ROOT", str(root))
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        binding._host.cache_clear()
        binding._warn_once.cache_clear()

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    def program(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}").chmod(0o755)

    def npu_smi(self, answers):
        """Answers these arguments, and fails on any others."""
        cases = "".join(
            f'"{words}") cat "{self.write(f"answers/{index}", text)}";;\n'
            for index, (words, text) in enumerate(answers.items())
        )
        self.program("npu-smi", f'case "$*" in\n{cases}*) exit 215;;\nesac')

    def nodes(self, cpulists):
        for node, cpus in cpulists.items():
            self.write(f"sys/devices/system/node/node{node}/cpulist", cpus)

    def pci(self, address, node, model="0xd802"):
        files = {"numa_node": node, "vendor": "0x19e5", "class": "0x120000", "device": model}
        for name, text in files.items():
            self.write(f"sys/bus/pci/devices/{address}/{name}", text)

    def cards(self, nodes, only=None):
        """One card on each of these nodes. A container has `only` some of them."""
        chips = [(card, 0, f"0000:{0xA0 + card:02x}:00.0") for card in range(len(nodes))]
        for (_, _, address), node in zip(chips, nodes, strict=True):
            self.pci(address, node)
        chips = [chip for chip in chips if only is None or chip[0] in only]
        self.npu_smi({"info -m": map_table(chips), "info": info_table(chips)})

    def allow(self, cpus):
        self._monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(cpus))
