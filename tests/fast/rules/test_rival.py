from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

MODULES = {"m": "class C:\n def f(self): ...\nlimit = 1", "api": "from vllm.m import C"}
FIRST = "import vllm.api\nvllm.m.C.f = new\n"


def twice(name, assignment, kinds, **more):
    code, more = "def new(self): ...", {"assignment": assignment, "kinds": kinds, **more}
    return Upgrade(name, MODULES, MODULES, code, "ok", "vllm.m:C.f", **more)


CASES = [
    twice(
        "by two paths",
        FIRST + "vllm.api.C.f = lambda self: 1",
        ["rival", "rival"],
        finding={"line": 4, "detail": "__init__.py:5"},
    ),
    twice("with what is no known code", FIRST + "vllm.m.C.f = print", ["rival", "rival"]),
    twice("in two arms", "if input():\n vllm.m.C.f = new\nelse:\n vllm.m.C.f = new", []),
    twice("in one arm", "if input():\n vllm.m.C.f = new\n vllm.m.C.f = new", ["rival", "rival"]),
    twice("one is off", FIRST + "if False: vllm.m.C.f = new", ["off"]),
    twice("one is a mock", FIRST + "import mock\nmock.patch('vllm.m.C.f', new)", []),
    twice("a variable is state", "vllm.m.limit = 2\nvllm.m.limit = 3", []),
]
