import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_host import info_table, map_table, topo_table
from vllm_compat_patches.affinity.cpulist import MAX_ID, format_list, parse_list
from vllm_compat_patches.affinity.tables import Chip, parse_board, parse_info, parse_map, parse_topo

TWO_CHIP_MAP = """
\tNPU ID    Chip ID    Chip Logic ID    Chip Phy-ID    Chip Name
\t-1        0          -                -              Mcu
\t6         0          0                12             Ascend910
\t6         1          1                13             Ascend910
\t6         2          -                -              Mcu
"""
DUO_INFO = """
+---------------------------------------------------+
| npu-smi 25.0          Version: 25.0               |
+-----------------+---------------+-----------------+
| NPU     Name    | Health        | Power(W)        |
| Chip    Device  | Bus-Id        | AICore(%)       |
+=================+===============+=================+
| 32768   310P3   | Warning       | NA              |
| 0       2       | 0001:AF:00.0  | 3               |
+-----------------+---------------+-----------------+
| 32768   310P3   | OK            | NA              |
| 1       3       | NA            | 0               |
+=================+===============+=================+
+-----------------+---------------+-----------------+
| NPU     Chip    | Process id    | Process name    |
+=================+===============+=================+
| 7       0       | 4242          | python          |
| 7       1       | 4243          | python          |
+=================+===============+=================+
"""
CHIPS = [(2, 0, "0000:3b:00.0"), (5, 0, "0000:d8:00.0")]
TABLES = [TWO_CHIP_MAP, DUO_INFO, map_table(CHIPS), info_table(CHIPS), topo_table({0: "0-3,8"})]


@pytest.mark.parametrize(
    ("text", "chips"),
    [
        (map_table(CHIPS), [Chip(2, 0, 0), Chip(5, 0, 1)]),
        (TWO_CHIP_MAP, [Chip(6, 0, 0, 12), Chip(6, 1, 1, 13)]),
        ("Chip Name  Chip Logic ID  NPU ID  Chip ID\nAscend 910B4  3  7  1", [Chip(7, 1, 3)]),
        ("NPU ID  Slot ID  Chip Name\n4  9  Ascend950\n4  9  Mcu", [Chip(4, 0, 4)]),
        ("a driver warning\r\nNPU ID\tChip Logic ID\r\n1 0\r\n", [Chip(1, 0, 0)]),
        ("NPU ID  Chip Logic ID\n1  0\n2  0", []),
        ("NPU ID  Chip Logic ID\n1  ²\n2", []),
    ],
    ids=["cards", "two chips", "reordered", "no logical ID", "noise", "repeated ID", "cut short"],
)
def test_map(text, chips):
    assert parse_map(text) == chips


def test_info_reads_addresses_and_stops_at_the_processes():
    assert parse_info(DUO_INFO) == [Chip(32768, 0, 2, None, "0001:af:00.0"), Chip(32768, 1, 3)]
    assert parse_info(DUO_INFO.replace("Device", "Phy-ID"))[1] == Chip(32768, 1, None, 3)


def test_info_finds_a_column_that_has_moved():
    text = "| Health | NPU Name |\n| Bus-Id | Chip |\n+--+\n| OK | 4 910B |\n| 0000:5E:00.0 | 1 |"
    assert parse_info(text) == [Chip(4, 1, address="0000:5e:00.0")]


def test_board():
    assert parse_board("\tChip ID : 0\n\tPCIe Bus Info   : 0000:DA:00.0\n") == "0000:da:00.0"
    assert parse_board("PCIe Bus Info : ../../../etc") is None


def test_topo():
    text = topo_table({0: "0-1,8-9", 1: "4, 6", 2: "NA"}) + "Legend:\n  X    = Self\n"
    assert parse_topo(text) == {0: {0, 1, 8, 9}, 1: {4, 6}}
    assert parse_topo("  NPU0  CPU Affinity  NUMA Affinity\nNPU0  X  2-3  1") == {0: {2, 3}}
    assert parse_topo("  Phy-ID0  Phy-ID1\nPhy-ID0  X  SIO\nPhy-ID1  SIO  X") == {}


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(TABLES))
    pieces = st.sampled_from(["|", "\n", "\t", "  ", "-", ",", "9" * 5000, "٣", "\0", "Bus-Id", ""])
    for _ in range(draw(st.integers(1, 6))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 40)) :]
    return text


@settings(max_examples=300)
@given(damaged() | st.text())
def test_damaged_tables_give_only_sound_answers(text):
    for chips in (parse_map(text), parse_info(text)):
        assert len({chip[:2] for chip in chips}) == len(chips)
        assert all(chip.card >= 0 and (chip.address or "") in text.lower() for chip in chips)
    assert all(0 <= cpu <= MAX_ID for cpus in parse_topo(text).values() for cpu in cpus)
    assert (parse_board(text) or "") in text.lower()


@given(st.frozensets(st.integers(0, 40) | st.integers(0, MAX_ID)))
def test_lists_survive_a_round_trip(cpus):
    assert parse_list(format_list(cpus)) == cpus


@settings(max_examples=300)
@given(st.text("0123456789,- \n²x", max_size=12))
def test_a_list_is_refused_or_holds_each_number_that_it_names(text):
    with contextlib.suppress(ValueError):
        cpus = parse_list(text)
        assert {int(word) for word in text.replace("-", " ").replace(",", " ").split()} <= cpus


def test_list_format():
    assert format_list([9, 0, 1, 2, 5, 8]) == "0-2,5,8-9"


@pytest.mark.parametrize("text", ["3-1", "-1", "1,,2", "1-", "0-99999999999", "8192", "0," * 40000])
def test_bad_lists_are_refused(text):
    with pytest.raises(ValueError, match=r"rising range|at most"):
        parse_list(text)
