"""Reading what npu-smi prints. Columns differ between chips, so each is found by its header.

No parser raises. What cannot be read is left out.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from vllm_compat_patches.affinity.cpulist import parse_list

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_TOPO_ROW = re.compile(r"(?:NPU|Phy-ID)([0-9]{1,9})")


class Chip(NamedTuple):
    """One row of a table. A field is None where the table has no such column."""

    card: int
    chip: int = 0
    logical: int | None = None
    physical: int | None = None
    address: str | None = None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def _address(text: str) -> str | None:
    """A PCIe address as sysfs spells it."""
    text = text.strip().lower()
    return text if _ADDRESS.fullmatch(text) else None


def _columns(line: str) -> list[str]:
    """Split at wide gaps only, since headers and chip names hold single spaces."""
    return re.split(r"\s{2,}|\t", line.strip())


def _below(header_word: str, text: str) -> tuple[list[str], list[str]]:
    """The columns of the first header that has this one, and the lines after it."""
    lines = text.splitlines()
    for index, line in enumerate(lines):
        if header_word in (header := _columns(line)):
            return header, lines[index + 1 :]
    return [], []


def _unless_repeated(chips: list[Chip]) -> list[Chip]:
    logical = [chip.logical for chip in chips if chip.logical is not None]
    distinct = len({chip[:2] for chip in chips}) == len(chips) and len(set(logical)) == len(logical)
    return chips if distinct else []


def parse_map(text: str) -> list[Chip]:
    """The compute chips of ``npu-smi info -m``."""
    header, lines = _below("NPU ID", text)
    chips = []
    for line in lines:
        cells = _columns(line)
        if len(cells) != len(header):
            cells = line.split(None, len(header) - 1)
        row = dict(zip(header, cells, strict=False))
        card, chip = _number(row.get("NPU ID")), _number(row.get("Chip ID", "0"))
        # Ascend 950 has no logical IDs: its cards are numbered as its devices are.
        logical = _number(row.get("Chip Logic ID" if "Chip Logic ID" in header else "NPU ID"))
        is_controller = row.get("Chip Name", "").strip().lower() == "mcu"
        if card is not None and chip is not None and logical is not None and not is_controller:
            chips.append(Chip(card, chip, logical, _number(row.get("Chip Phy-ID"))))
    return _unless_repeated(chips)


def _boxes(text: str) -> Iterator[list[str]]:
    """Each run of rows between two rules of a drawn table."""
    lines = filter(None, map(str.strip, text.splitlines()))
    for is_row, rows in groupby(lines, lambda line: line.startswith("|")):
        if is_row:
            yield list(rows)


def _record(header: list[str], rows: list[str]) -> dict[str, str]:
    """Pair the words of each cell with the words of the header cell above it."""
    record: dict[str, str] = {}
    for labels, values in zip(header, rows, strict=False):
        for label, value in zip(labels.split("|"), values.split("|"), strict=False):
            record.update(zip(label.replace(" ID", "").split(), value.split(), strict=False))
    return record


def parse_info(text: str) -> list[Chip]:
    """The chips of ``npu-smi info``, with their PCIe addresses."""
    boxes = _boxes(text)
    header = next((box for box in boxes if any("Bus-Id" in row for row in box)), [])
    chips = []
    for box in boxes:
        if "Process id" in box[0]:
            break
        for start in range(0, len(box) - len(header) + 1, len(header)):
            row = _record(header, box[start : start + len(header)])
            card, chip = _number(row.get("NPU")), _number(row.get("Chip", "0"))
            if card is not None and chip is not None:
                logical, physical = _number(row.get("Device")), _number(row.get("Phy-ID"))
                chips.append(Chip(card, chip, logical, physical, _address(row.get("Bus-Id", ""))))
    return _unless_repeated(chips)


def parse_board(text: str) -> str | None:
    """The PCIe address in ``npu-smi info -t board``."""
    for line in text.splitlines():
        key, _, value = line.partition(":")
        if key.lower().split() == ["pcie", "bus", "info"]:
            return _address(value)
    return None


def parse_topo(text: str) -> dict[int, frozenset[int]]:
    """The CPUs of each row of ``npu-smi info -t topo``. Empty on A3, which prints none."""
    header, lines = _below("CPU Affinity", text)
    found = {}
    for line in lines:
        label, *cells = re.sub(r",\s+", ",", line).split() or [""]
        if match := _TOPO_ROW.fullmatch(label):
            with contextlib.suppress(IndexError, ValueError):
                found[int(match[1])] = parse_list(cells[header.index("CPU Affinity")])
    return found
