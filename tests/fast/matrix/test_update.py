import json

import pytest

from index_server import Index, isolate
from vllm_compat._cli import main

BEFORE = """\
# Kept.
format: 1
pinned: "0.12.0"
track_from: "0.10"
releases:
- {vllm: "0.7.2", tier: static}  # Kept too.
@0.10@- vllm: "0.12.0"
  tier: engine
  requires:
    - numpy<2
@0.12@
# About companions.
companions: {}"""
ENTRY = '- {{vllm: "{}", tier: static, python: ">=3.10,<3.14", torch: "2.10"}}\n'
METADATA = (
    "Requires-Python: <3.14, >=3.10\nRequires-Dist: torchvision==0.1\nRequires-Dist: torch==2.10\n"
)


@pytest.fixture
def update(monkeypatch, tmp_path, capsys):
    isolate(monkeypatch, tmp_path)
    path = tmp_path / "matrix.yaml"
    with Index() as index:
        for version in (
            "0.7.3",
            "0.9.0",
            "0.10.0",
            "0.10.1",
            "0.12.0",
            "0.12.1",
            "0.13.0",
            "0.14rc1",
        ):
            index.publish(version, metadata=METADATA)
        index.yanked.add(index.publish("0.13.1"))

        def run(text, *options):
            path.write_bytes(text.encode())
            where = ["--file", str(path), "--index-url", index.url]
            code = main(["matrix", "--update", "--json", *where, *options])
            return code, json.loads(capsys.readouterr().out), path.read_bytes().decode()

        yield run


def filled(first="", second=""):
    return BEFORE.replace("@0.10@", first).replace("@0.12@", second)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_new_releases_go_in_order_and_nothing_else_changes(update, newline):
    code, data, after = update(filled().replace("\n", newline))
    assert (code, data["added"], data["pinned"]) == (0, ["0.10.1", "0.12.1", "0.13.0"], "0.12.0")
    expected = filled(ENTRY.format("0.10.1"), ENTRY.format("0.12.1") + ENTRY.format("0.13.0"))
    assert after == expected.replace("\n", newline)
    _, data, again = update(after)
    assert (data["added"], again) == ([], after)


def test_a_file_that_ends_in_its_last_release_without_a_newline(update):
    text = "format: 1\npinned: 0.12.1\nreleases:\n- vllm: 0.12.1\n  tier: static"
    assert update(text)[2] == f"{text}\n{ENTRY.format('0.13.0')}"


def test_a_layout_that_it_cannot_extend_is_left_alone(update):
    text = "format: 1\npinned: 0.12.1\nreleases: [{vllm: 0.12.1, tier: static}]\n"
    code, data, after = update(text)
    assert (code, after) == (2, text)
    assert "add this one by hand" in data["error"]


def test_offline(update):
    code, data, after = update(filled(), "--offline")
    assert (code, after) == (2, filled())
    assert "offline" in data["error"]
