"""`status` across live processes, the start-up line, and the digest."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import vllm_compat
from vllm_compat._runtime import fleet, metrics, publish, session
from vllm_compat._runtime.ranks import differences

PACK = "p = patch('p', parameters=lambda: {(1, 2): __import__('os').getenv('SIZE')})\n"
PACK += "p.replace('a:f', 'new:f')"
SERVER = """
import sys
from vllm_compat import _plugin
from vllm_compat._runtime.publish import identity
_plugin.load()
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
"""


class Server:
    def __init__(self, box, env):
        self.process = subprocess.Popen(
            [sys.executable, "-c", SERVER],
            env={**os.environ, **env},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self.pid = self.process.pid

    def do(self, line):
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n", self.process.stderr.read()
        return self


@pytest.fixture
def serve(box):
    box.write(a="def f(): return 'old'", new="def f(): return 'new'")
    box.pack(PACK)
    servers = []

    def start(line="import a", **env):
        servers.append(Server(box, env))
        return servers[-1].do(line)

    yield start
    for server in servers:
        server.process.kill()
        server.process.communicate()


def status(box):
    done = box.cli("status", "--json")
    return done.returncode, json.loads(done.stdout)


def test_processes_agree_whatever_they_have_imported(box, serve):
    one, two = serve(), serve("pass", HF_TOKEN="hf_secret")
    code, data = status(box)
    states = {p["pid"]: p["patches"][-1]["state"] for p in data["processes"]}
    assert (code, states) == (0, {one.pid: "active", two.pid: "pending"})
    assert "2 processes, in agreement" in box.cli("status").stdout
    for path in (box.state, *box.state.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or "hf_secret" not in path.read_text()


def test_disagreement_is_named(box, serve):
    one, two = serve(), serve(VCOMPAT_DISABLE="all")
    code, data = status(box)
    assert code == 1
    assert data["problems"][-1] == (
        f"Processes disagree: p is active in process (pid {one.pid}); "
        f"skipped in process (pid {two.pid})"
    )


def test_separate_engines_may_differ(box, serve):
    serve("identity().engines.add('one')")
    serve("identity().engines.add('two')", VCOMPAT_DISABLE="all")
    code, data = status(box)
    assert (code, [process["engine"] for process in data["processes"]]) == (0, [1, 2])


def test_a_later_overwrite_is_seen(box, serve):
    serve().do("a.f = lambda: 'theirs'")
    code, data = status(box)
    assert code == 1
    assert "a:f was overwritten by __main__" in data["problems"][0]


def test_doctor_sees_a_patch_pending_on_a_loaded_module(box, serve):
    serve("sys.modules['a'] = type(sys)('a')")
    assert "p is pending: a is already imported" in box.cli("doctor").stdout


def test_killed_processes_reused_pids_and_junk_are_ignored(box, serve):
    server = serve()
    [path] = box.state.iterdir()
    record = json.loads(path.read_text())
    server.process.kill()
    os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)  # Leaves it a zombie.
    assert fleet.live_processes() == []
    for text in (json.dumps({**record, "pid": os.getpid()}), "{", "[]", '{"format": 1}'):
        path.write_text(text)
        assert fleet.live_processes() == []
    survivor = serve()
    assert [path.name.split(".")[-2] for path in box.state.iterdir()] == [str(survivor.pid)]


def test_a_disk_that_cannot_be_written_harms_nothing(box, serve):
    serve("import a; assert a.f() == 'new'", VCOMPAT_STATE_DIR="/proc/no/such/folder")
    server = serve("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))")
    server.do("import a; _plugin.load(); assert a.f() == 'new'")
    [process] = fleet.live_processes()
    assert "unable to write" in process["warnings"][0]


def test_a_folder_that_others_can_write_is_not_used(box, serve):
    box.state.mkdir()
    box.state.chmod(0o777)
    serve()
    assert list(box.state.iterdir()) == []
    code, data = status(box)
    assert code == 1
    assert "chmod 700" in data["problems"][0]


def test_a_state_folder_that_is_a_link_is_not_followed(box, serve, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir(mode=0o700)
    dead = elsewhere / f"{publish.pid_space()}.{2**22 + 1}.json"
    dead.touch()
    box.state.symlink_to(elsewhere)
    serve()
    assert list(elsewhere.iterdir()) == [dead]
    code, data = status(box)
    assert (code, "it is a symbolic link" in data["problems"][0]) == (1, True)


def test_a_folder_that_becomes_a_link_is_not_followed_either(box, serve, tmp_path):
    server = serve()
    [record] = box.state.rename(tmp_path / "moved").iterdir()
    box.state.symlink_to(record.parent)
    server.do("_plugin.load()")  # By its end, a refresh that had begun is over.
    os.utime(record, (0, 0))
    server.do("_plugin.load(); import vllm_compat; vllm_compat.revert()")
    assert record.stat().st_mtime == 0


def test_links_and_pipes_in_the_folder_are_neither_written_nor_read(box, tmp_path):
    box.state.mkdir(mode=0o700)
    precious, name = tmp_path / "precious", f"{publish.pid_space()}.{os.getpid()}.json"
    precious.write_text("mine")
    for link in (name, f"{name}.draft"):
        (box.state / link).symlink_to(precious)
    os.mkfifo(box.state / f"{publish.pid_space()}.{os.getppid()}.json")
    vllm_compat.apply()
    assert [process["pid"] for process in fleet.live_processes()] == [os.getpid()]
    assert precious.read_text() == "mine"


def test_a_record_of_format_1_opens_whole(box):
    stored = json.loads((Path(__file__).parents[2] / "data/v1/status.json").read_text())
    # A record counts only while its process lives, so this one stands in for that.
    stored.update(pid=os.getpid(), started=publish.start_time(os.getpid()))
    box.state.mkdir(mode=0o700)
    path = box.state / f"{publish.pid_space()}.{os.getpid()}.json"
    path.write_text(json.dumps(stored))
    os.utime(path, (2**32, 2**32))  # Or status would wait for it to be written again.
    code, data = status(box)
    [process] = data["processes"]
    for key in stored.keys() - {"format", "started", "engines"}:
        assert process[key] == stored[key]
    assert (code, len(data["problems"])) == (1, 3)
    assert "warning: acme.active: the unpatched a:f" in box.cli("status", "-v").stdout


def scrape(registry):
    return {
        (sample.name, int(sample.labels.get("pid", 0)), sample.labels.get("state")): sample
        for family in registry.collect()
        for sample in family.samples
        if sample.labels.get("patch", "p") == "p"
    }


def test_metrics_show_the_processes_of_this_engine_and_no_other(box, serve, monkeypatch):
    monkeypatch.setattr(publish, "_identity", publish.Identity(os.getpid(), ["API server"]))
    worker = serve("import a; identity().rank = 1; _plugin.load()").pid
    serve("identity().roles.append('driver'); identity().engines.add('other'); _plugin.load()")
    registry, me = CollectorRegistry(), os.getpid()
    vllm_compat.apply()
    metrics.export(registry)
    metrics.export(registry)
    samples = scrape(registry)
    assert set(samples) == {
        ("vllm_compat_info", me, None),
        ("vllm_compat_info", worker, None),
        ("vllm_compat_patch_state", me, "pending"),
        ("vllm_compat_patch_state", worker, "active"),
        ("vllm_compat_problems", 0, None),
    }
    labels = samples["vllm_compat_info", worker, None].labels
    assert (labels["rank"], labels["digest"]) == ("1", session.current().digest())
    assert generate_latest(registry).count(b"\nvllm_compat_problems 0.0") == 1
    box.load("a").f = lambda: "theirs"
    assert scrape(registry)["vllm_compat_problems", 0, None].value == 1
    vllm_compat.revert()
    assert scrape(registry) == {}


SEVERAL = """
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
import vllm_compat.auto
from vllm.v1.metrics.prometheus import get_prometheus_registry
for registry in (get_prometheus_registry(), CollectorRegistry()):
    multiprocess.MultiProcessCollector(registry)
    print(generate_latest(registry).count(b"\\nvllm_compat_info{"))
"""


def test_metrics_with_several_api_servers_where_each_scrape_has_a_new_registry(box, tmp_path):
    box.write(
        vllm__v1__metrics__prometheus="import prometheus_client\n"
        "def get_prometheus_registry(): return prometheus_client.CollectorRegistry()"
    )
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(tmp_path)
    done = box.run(SEVERAL)
    assert done.stdout.split() == ["1", "1"], done.stderr


def test_metrics_that_fail_leave_the_rest_of_the_response(box, monkeypatch, caplog):
    monkeypatch.setattr(fleet, "own_engine", lambda: [{}])
    metrics.export(registry := CollectorRegistry())
    assert generate_latest(registry) == generate_latest(registry) == b""
    assert caplog.text.count("/metrics goes without the patches") == 1


def test_one_start_up_line_without_logging_set_up_and_no_record_after_exit(box, serve):
    server = serve("_plugin.load()")
    [process] = fleet.live_processes()
    [line] = server.process.communicate()[1].splitlines()
    server.process.stdin = None
    assert "1 pending" in line
    assert line.endswith(f"digest {process['digest']}")
    assert list(box.state.iterdir()) == []


def test_salt_follows_source_and_parameters_but_not_import_order(box, serve):
    def salt():
        vllm_compat.revert()
        vllm_compat.apply()
        return session.current().salt()

    first = salt()
    box.load("a")
    assert salt() == first
    os.environ["SIZE"] = "2"
    second = salt()
    box.write(new="def f(): return 'edited'")
    assert len({first, second, salt()}) == 3
    box.set(DISABLE="p")
    assert salt() is None


def test_differences_between_ranks():
    assert differences({0: {"p": "aa"}, 1: {"p": "aa"}}) == []
    assert differences({0: {"p": "aa", "q": "cc"}, 1: {"q": "dd"}, 2: {"q": "dd"}}) == [
        "p is present (aa) on rank 0 but off on rank 1, 2",
        "q is present (cc) on rank 0 but present (dd) on rank 1, 2",
    ]
