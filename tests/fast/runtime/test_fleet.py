"""`status` across live processes, the start-up line, and the digest."""

import json
import os
import stat
import subprocess
import sys

import pytest

import vllm_compat
from vllm_compat._runtime import fleet, session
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
