import argparse
import json
import signal
import socket
import subprocess
import sys

import pytest

from index_server import Index, tarred, write
from vllm_compat import CompatError
from vllm_compat._cli import main
from vllm_compat._fetch import answers_folder, archive, cache, open_source, open_sources

ONLINE = argparse.Namespace(offline=False, index_url=None)
OPEN = """
import argparse, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
from vllm_compat._fetch import open_sources
[source] = open_sources(["1.0"], argparse.Namespace(offline=False, index_url=None))
print(len(list(source.root.rglob("*.py"))), "requests" in sys.modules or "http" in sys.modules)
"""


def code(source):
    return (source.root / "vllm/__init__.py").read_text()


def start():
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", OPEN], stdout=pipe, stderr=pipe, text=True)


@pytest.mark.parametrize("as_json", [False, True])
def test_only_the_python_files_move_in_a_few_requests(index, as_json):
    index.as_json = as_json
    name = index.publish(binary=2_000_000)
    source = open_source("1.0")
    assert (source.dist, source.version, source.label) == ("vllm", "1.0", "1.0")
    assert (source.root / "vllm/late/m39.py").read_text() == "N = 39\n"
    assert (source.root / "vllm/early/m7.py").read_text() == "N = 7\n"
    assert not (source.root / "vllm/_C.so").exists()
    assert source.archive_bytes == len(index.files[name])
    assert 0 < source.fetched_bytes < 100_000
    assert len(index.downloads()) == 3  # The size, the directory, and the early modules.


@pytest.mark.parametrize("ranges", ["ignore", "refuse", "shift"])
def test_a_server_without_working_ranges_sends_the_whole_wheel_once(index, ranges):
    index.ranges = ranges
    index.publish(binary=500_000)
    source = open_source("1.0")
    assert len(list(source.root.rglob("*.py"))) == 81
    assert source.archive_bytes <= source.fetched_bytes <= source.archive_bytes + 1


def test_a_release_with_only_an_sdist(index):
    index.files["vllm-1.0.tar.gz"] = tarred({"vllm-1.0/vllm/__init__.py": "SDIST = 1"})
    assert code(open_source("1.0")) == "SDIST = 1"


def test_the_sdist_on_request(index):
    index.publish(code="wheel")
    with pytest.raises(CompatError, match="has no sdist"):
        open_source("1.0", sdist=True)
    index.files["vllm-1.0.tar.gz"] = tarred({"vllm-1.0/vllm/__init__.py": "sdist"})
    assert [code(open_source("1.0", sdist=sdist)) for sdist in (False, True)] == ["wheel", "sdist"]


def test_the_highest_build_that_is_not_yanked_wins(index):
    index.files["vllm-1.0.tar.gz"] = tarred({"vllm-1.0/vllm/__init__.py": "sdist"})
    for build in ("", "-10", "-2"):
        index.publish(build=build, code=f"build{build}")
    index.yanked.add(index.publish(build="-11", code="yanked"))
    assert code(open_source("1.0")) == "build-10"


def test_latest_leaves_out_candidates_and_yanked_releases(index):
    for version in ("0.9", "0.10", "0.12rc1"):
        index.publish(version)
    index.yanked.add(index.publish("0.11"))
    assert open_source("latest").version == "0.10"
    assert open_source("0.11").version == "0.11"


def test_other_distributions_and_other_spellings(index):
    index.publish("0.23.0+cpu", name="vllm-ascend")
    source = open_source("VLLM_Ascend == 0.23")
    assert (source.dist, source.label) == ("vllm-ascend", "vllm-ascend==0.23.0+cpu")
    assert open_source("v0.23.0", dist="vllm-ascend", offline=True).root == source.root


def test_a_local_build_is_its_release_unless_the_index_has_that_build(index):
    index.publish("1.0", code="plain")
    index.publish("1.0+vendor", code="vendor")
    assert code(open_source("1.0+cpu")) == code(open_source("1.0+cpu", offline=True)) == "plain"
    assert code(open_source("1.0+vendor")) == "vendor"
    assert len(cache.entries()) == 2


def test_an_unknown_release_names_its_neighbours(index):
    for version in ("0.1", "0.2", "0.3", "0.10"):
        index.publish(version)
    with pytest.raises(CompatError, match=r"vllm 0\.4 is not published.* are 0\.2, 0\.3, 0\.10\."):
        open_source("0.4")
    with pytest.raises(CompatError, match="no distribution called nothing"):
        open_source("nothing==1")
    assert cache.entries() == []


def test_no_network():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(CompatError, match=r"no connection \(.*refused\).*--offline"):
            open_source("1.0", index_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")


@pytest.mark.parametrize("page", ['{"error": 1}', "{", '{"meta": {"api-version": "9.0"}}'])
def test_a_page_that_is_not_an_index(index, page):
    index.page = lambda project: page
    with pytest.raises(CompatError, match="is not a package index page"):
        open_source("1.0")


def test_an_index_cannot_point_at_a_local_file(index, tmp_path):
    name = index.publish()
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / name).write_bytes(index.files[name])
    index.files_origin = tmp_path.as_uri()
    with pytest.raises(CompatError, match="no distribution called vllm"):
        open_source("1.0")


@pytest.mark.parametrize("ranges", ["honour", "ignore"])
def test_a_truncated_download_leaves_the_cache_sound(index, ranges):
    index.ranges, index.cuts = ranges, 99
    index.publish()
    with pytest.raises(CompatError, match="cut short"):
        open_source("1.0")
    assert cache.entries() == []
    index.cuts = 1  # A passing fault is retried.
    assert code(open_source("1.0")) == "X = 1\n"


def test_a_whole_download_is_held_to_its_hash(index):
    index.ranges = "ignore"
    index.digests[index.publish()] = "0" * 64
    with pytest.raises(CompatError, match="does not match the SHA-256"):
        open_source("1.0")


def test_a_partial_download_is_held_to_its_checksums(index):
    name = index.publish(code="".join(f"X{n} = {n}\n" for n in range(99)), binary=500_000)
    data = bytearray(index.files[name])
    data[100] ^= 1
    index.files[name] = bytes(data)
    with pytest.raises(CompatError, match="damaged"):
        open_source("1.0")
    assert cache.entries() == []


@pytest.mark.parametrize("ranges", ["honour", "ignore"])
def test_an_archive_past_the_limit_is_refused_unread(index, monkeypatch, ranges):
    index.ranges, index.stall = ranges, True
    index.publish(binary=50_000)
    monkeypatch.setattr(archive, "MAX_ARCHIVE_BYTES", 50_000)
    with pytest.raises(CompatError, match="its size is over the limit"):
        open_source("1.0")


def test_offline_uses_the_cache_and_nothing_else(index, monkeypatch):
    index.publish("1.0")
    index.publish("2.0")
    warm = open_source("1.0")
    index.requests.clear()
    monkeypatch.setenv("VCOMPAT_OFFLINE", "1")
    assert open_source("1.0.0") == warm
    for spec in ("2.0", "latest"):
        with pytest.raises(CompatError, match="Working offline"):
            open_source(spec)
    assert index.requests == []


def test_another_index_does_not_share_the_cache(index):
    index.publish(code="public")
    with Index() as vendor:
        vendor.publish(code="vendor")
        assert code(open_source("1.0")) == "public"
        assert code(open_source("1.0", index_url=vendor.url)) == "vendor"


def test_an_at_sign_in_the_path_is_not_taken_for_a_login(index):
    for feed in ("first", "second"):
        index.publish(code=feed)
        assert code(open_source("1.0", index_url=f"{index.origin}/{feed}@release/simple")) == feed


def test_several_sources_keep_their_order_and_report_on_stderr(index, capsys):
    versions = ["3.0", "1.0", "2.0", "1.0"]
    for version in versions:
        index.publish(version)
    assert [source.version for source in open_sources(versions, ONLINE)] == versions
    out, err = capsys.readouterr()
    assert (out, err.count("Fetched vllm-")) == ("", 3)


def test_concurrent_runs_download_once_and_a_warm_one_loads_no_http_library(index):
    index.publish()
    index.ranges, index.stall = "ignore", True
    runs = [start(), start()]
    assert index.stalled.wait(60)
    while len(index.requests) < 3:  # Both have read the page.
        assert all(run.poll() is None for run in runs)
        index.resume.wait(0.02)
    index.resume.set()
    assert [run.communicate()[0] for run in runs] == ["81 True\n"] * 2
    assert start().communicate() == ("81 False\n", "")
    assert len(index.requests) == 3


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_ends_at_once_and_spoils_nothing(index, how):
    index.publish()
    index.stall = True
    run = start()
    assert index.stalled.wait(60)
    run.send_signal(how)
    run.communicate(timeout=20)
    with pytest.raises(CompatError, match="not in the cache"):
        open_source("1.0", offline=True)
    index.stall = False
    assert len(list(open_source("1.0").root.rglob("*.py"))) == 81
    assert list(cache.folder().glob("partial/*")) == []


@pytest.mark.parametrize("record", ["", "[]", '{"format": 1}'])
def test_a_damaged_entry_is_fetched_again(index, record):
    index.publish()
    (open_source("1.0").root.parent / "source.json").write_text(record)
    assert code(open_source("1.0")) == "X = 1\n"


def test_the_content_key_of_a_release_is_stored(index):
    index.publish()
    source = open_source("1.0")
    key = source.content_key()
    assert key == open_source(source.root).content_key()
    (source.root / "vllm/__init__.py").unlink()
    assert open_source("1.0").content_key() == key


def test_an_entry_of_the_first_release_serves_until_it_can_be_completed(index):
    name = index.publish()
    source = open_source("1.0")
    key = source.content_key()
    record = {"format": 1, "root": "files", "dist": "vllm", "version": "1.0", "label": "1.0"}
    record.update(archive_bytes=1, fetched_bytes=1)
    (source.root.parent / "source.json").write_text(json.dumps(record))
    assert open_source("1.0", offline=True).content_key() == key
    del index.files[name]
    assert code(open_source("1.0")) == "X = 1\n"
    index.publish(code="complete")
    assert code(open_source("1.0")) == "complete"


def test_a_cache_that_cannot_be_written(index, tmp_path):
    index.publish()
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(CompatError, match=r"Cannot fill the cache.*VCOMPAT_CACHE"):
        open_source("1.0")


def test_the_cache_command_shows_and_clears_only_its_own(index, tmp_path, capsys):
    for version in ("0.10", "0.9"):
        index.publish(version)
        source = open_source(version)
    (tmp_path / "cache/notes.txt").write_text("mine")
    write(answers_folder(), {f"{source.content_key()}/calls.json": "12345"})
    assert main(["cache", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert [entry["version"] for entry in shown["sources"]] == ["0.9", "0.10"]
    assert shown["bytes"] - sum(s["bytes"] for s in shown["sources"]) == shown["answer_bytes"] == 5
    assert main(["cache", "--clear"]) == 0
    assert "Removed 2 sources" in capsys.readouterr().out
    assert not source.root.exists()
    assert not answers_folder().exists()
    assert (tmp_path / "cache/notes.txt").read_text() == "mine"
