"""Each way of writing a patch is found, with its target, and nothing else is."""

import textwrap

import pytest

from scanning import report

SAME, SCHEDULE = "vllm.ops.same", "vllm.core.Scheduler.schedule"
PRELUDE = """
import functools, importlib, sys, types
import vllm.ops
from vllm import core, ops
from vllm.core import Scheduler
def new(*args, **kwargs): ...
"""

DIRECT = {
    "full path": ("vllm.ops.same = new", SAME),
    "alias": ("import vllm.ops as o\no.same = new", SAME),
    "class alias": ("from vllm.core import Scheduler as S\nT = S\nT.schedule = new", SCHEDULE),
    "star": ("del Scheduler\nfrom vllm.core import *\nPool.take = new", "vllm.core.Pool.take"),
    "in a function": ("def f():\n    from vllm import ops as o\n    o.same = new", SAME),
    "in a method": ("class P:\n    async def go(self):\n        ops.same = new", SAME),
    "in a script": ("if __name__ == '__main__':\n    ops.same = new", SAME),
    "unpacking": ("ops.same, x = new, 1", SAME),
    "import_module": ("importlib.import_module('vllm.' + 'ops').same = new", SAME),
    "relative": ("importlib.import_module('.ops', 'vllm').same = new", SAME),
    "f-string": ("N = 'ops'\nsys.modules[f'vllm.{N}'].same = new", SAME),
    "walrus": ("if (m := sys.modules.get('vllm.ops')) is not None:\n    m.same = new", SAME),
    "__import__": ("__import__('vllm.ops', fromlist=['x']).same = new", SAME),
    "getattr": ("getattr(core, 'Scheduler', None).schedule = new", SCHEDULE),
    "setattr": ("NAME = 'schedule'\nsetattr(Scheduler, NAME, new)", SCHEDULE),
    "__dict__": ("ops.__dict__['same'] = new", SAME),
    "vars": ("vars(ops).update(same=new)", SAME),
    "__globals__": ("ops.edited.__globals__['same'] = new", SAME),
    "__code__": ("ops.same.__code__ = new.__code__", SAME),
    "enum member": ("import aenum\naenum.extend_enum(core.Pool, 'A', 1)", "vllm.core.Pool.A"),
    "validator": (
        "Scheduler.__pydantic_decorators__.model_validators['schedule'].func = new",
        SCHEDULE,
    ),
    "del": ("del ops.same", SAME),
    "module swap": ("sys.modules['vllm.ops'] = types.ModuleType('x')", "vllm.ops"),
    "table": ("ops.TABLE['b'] = 2", "vllm.ops.TABLE"),
    "table update": (
        "from vllm.ops import TABLE\nTABLE.update({'b': 2, 'c': 3})",
        "vllm.ops.TABLE",
    ),
    "list": ("ops.KINDS.append('b')", "vllm.ops.KINDS"),
    "list +=": ("ops.KINDS += ['b']", "vllm.ops.KINDS"),
    "imported list +=": ("from vllm.ops import KINDS\nKINDS += ['b']", "vllm.ops.KINDS"),
    "mock": ("from unittest import mock\nmock.patch('vllm.ops.same', new).start()", SAME),
    "mock decorator": (
        "from unittest.mock import patch\n@patch('vllm.ops.same')\ndef f(m): 1",
        SAME,
    ),
    "mock object": (
        "from unittest.mock import patch\nwith patch.object(Scheduler, 'schedule', new): pass",
        SCHEDULE,
    ),
    "mock dict": (
        "from unittest.mock import patch\npatch.dict('vllm.ops.TABLE', b=2)",
        "vllm.ops.TABLE",
    ),
    "wrapt": (
        "import wrapt\nwrapt.wrap_function_wrapper('vllm.core', 'Scheduler.schedule', new)",
        SCHEDULE,
    ),
    "wrapt hook": (
        "import wrapt\n@wrapt.when_imported('vllm.ops')\ndef hook(module):\n    module.same = new",
        SAME,
    ),
    "another library": ("import gorilla\ngorilla.Patch(Scheduler, 'schedule', new)", SCHEDULE),
    "parameter": ("def f(cls):\n    cls.schedule = new\nf(Scheduler)", SCHEDULE),
    "default": ("def f(cls=Scheduler):\n    cls.schedule = new", SCHEDULE),
    "returned": ("def get():\n    import vllm.ops as o\n    return o\nget().same = new", SAME),
    "global": (
        "M = None\ndef go():\n    M.same = new\ndef load():\n    global M\n    M = ops",
        SAME,
    ),
    "behind a flag": (
        "ON = False\ndef go():\n    if ON:\n        ops.same = new\n"
        "def enable():\n    global ON\n    ON = True",
        SAME,
    ),
    "import hook": (
        "SWAPS = {'vllm.ops': 'acme'}\ndef hook(name):\n    if name in SWAPS:\n"
        "        sys.modules[name] = importlib.import_module(SWAPS[name])",
        "vllm.ops",
    ),
    "own module": ("sys.modules[Scheduler.__module__].Pool = new", "vllm.core.Pool"),
    "then every importer": (
        "ops.same = new\nfor m in sys.modules.values():\n    m.same = new",
        SAME,
    ),
    "every importer": (
        "from vllm.ops import same\nfor m in list(sys.modules.values()):\n"
        "    if getattr(m, 'same', None) is same:\n        m.same = new",
        SAME,
    ),
}

HELPERS = {
    "dotted string": (
        """
        def swap(path, value):
            module, name = path.rsplit(".", 1)
            setattr(importlib.import_module(module), name, value)
        """,
        "swap('vllm.ops.same', new)  # here",
        SAME,
    ),
    "path walk": (
        """
        def swap(path):
            def decorate(function):
                module, _, rest = path.partition(":")
                *parents, name = rest.split(".")
                owner = importlib.import_module(module)
                for parent in parents:
                    owner = getattr(owner, parent)
                setattr(owner, name, function)
                return function
            return decorate
        """,
        "@swap('vllm.core:Scheduler.schedule')  # here\ndef f(self): ...",
        SCHEDULE,
    ),
    "longest importable prefix": (
        """
        def swap(path, value):
            parts = path.split(".")
            for cut in range(len(parts) - 1, 0, -1):
                try:
                    owner = importlib.import_module(".".join(parts[:cut]))
                except ImportError:
                    continue
                setattr(functools.reduce(getattr, parts[cut:-1], owner), parts[-1], value)
                return
        """,
        "swap('vllm.core.Scheduler.schedule', new)  # here",
        SCHEDULE,
    ),
    "function's own name": (
        """
        def swap(owner):
            return lambda function: setattr(owner, function.__name__, function)
        """,
        "@swap(Scheduler)\ndef schedule(self): ...  # here",
        SCHEDULE,
    ),
    "table": (
        """
        def swap(rows):
            for owner, name, value in rows:
                setattr(owner, name, value)
        """,
        "swap([\n    (ops, 'same', new),  # here\n])",
        SAME,
    ),
    "records": (
        """
        @dataclasses.dataclass
        class swap:
            module: str
            name: str
            value: object
            def apply(self):
                setattr(sys.modules[self.module], self.name, self.value)
        """,
        "ALL = [\n    swap('vllm.ops', name='same', value=new),  # here\n]",
        SAME,
    ),
    "context manager": (
        """
        class swap:
            def __init__(self, owner, name, value):
                self.owner, self.name, self.value = owner, name, value
            def __enter__(self):
                self.old = getattr(self.owner, self.name)
                setattr(self.owner, self.name, self.value)
            def __exit__(self, *error):
                setattr(self.owner, self.name, self.old)
        """,
        "def f():\n    with swap(ops, 'same', new):  # here\n        pass",
        SAME,
    ),
    "registry": (
        """
        PENDING = {}
        def apply_all():
            for (module, name), value in PENDING.items():
                setattr(importlib.import_module(module), name, value)
        def swap(module, name, value):
            PENDING[module, name] = value
        """,
        "def f():\n    swap('vllm.ops', 'same', new)  # here",
        SAME,
    ),
    "subscripted base": (
        """
        class swap:
            def __class_getitem__(cls, target):
                return type("Bound", (cls,), {"target": target})
            @classmethod
            def apply(cls):
                for name, value in cls.__dict__.items():
                    if name.startswith("__") or name == "target":
                        continue
                    setattr(cls.target, name, value)
        """,
        "class Mine(swap[Scheduler]):\n    def schedule(self): ...  # here",
        SCHEDULE,
    ),
    "class keyword": (
        """
        class swap:
            def __init_subclass__(cls, target):
                for name, value in vars(cls).items():
                    if callable(value):
                        setattr(target, name, value)
        """,
        "class Mine(swap, target=Scheduler):\n    x = 1\n    def schedule(self): ...  # here",
        SCHEDULE,
    ),
    "metaclass": (
        """
        class swap(type):
            def __new__(cls, name, bases, namespace):
                for key, value in namespace.items():
                    setattr(bases[0], key, value)
        """,
        "class Mine(Scheduler, metaclass=swap):\n    def schedule(self): ...  # here",
        SCHEDULE,
    ),
    "class attribute": (
        """
        class swap:
            def install(self):
                module, name = self.target.rsplit(".", 1)
                setattr(importlib.import_module(module), name, self.run)
        def install_all():
            for cls in swap.__subclasses__():
                cls().install()
        """,
        "class Mine(swap):\n    target = 'vllm.ops.same'  # here\n    def run(self, x): ...",
        SAME,
    ),
    "walk with a fallback": (
        """
        def swap(path, value):
            parts = path.split(".")
            owner = __import__(parts[0])
            for count, part in enumerate(parts[1:-1], 2):
                try:
                    owner = getattr(owner, part)
                except AttributeError:
                    owner = importlib.import_module(".".join(parts[:count]))
            setattr(owner, parts[-1], value)
        """,
        "swap('vllm.core.Scheduler.schedule', new)  # here",
        SCHEDULE,
    ),
    "applied out of sight": (
        "def swap(path):\n    return queue.put\npatch_later = swap",
        "from acme.tools import patch_later\n@patch_later('vllm.ops.same')  # here\ndef f(x): ...",
        SAME,
    ),
}

NOT_PATCHES = [
    "s = Scheduler(1)\ns.limit = 2",
    "def f(config: Scheduler):\n    config.limit = 2\n    setattr(config, 'a', 1)",
    "class Mine(Scheduler):\n    def f(self):\n        self.schedule = new\n        Mine.x = 1",
    "def f(Scheduler):\n    Scheduler.limit = 1",
    "def f():\n    ops = {}\n    ops['a'] = 1",
    "table = dict(ops.TABLE)\ntable['a'] = 1\nops.TABLE.copy().update(a=1)",
    "core.platform.name = 'npu'",
    "import os\nos.environ['A'] = '1'\nsys.path.append('x')",
    "def f(param):\n    param.weight_loader = new",
    "Scheduler._acme_patched = True\nScheduler._original_schedule = Scheduler.schedule",
    "Scheduler._acme_seen = {}\nScheduler._acme_seen['a'] = new",
    "'vllm.ops.same = new'  # vllm.ops.same = new",
]


@pytest.mark.parametrize(("code", "target"), DIRECT.values(), ids=DIRECT)
def test_idiom(code, target):
    assert [site["target"] for site in report(PRELUDE + code).sites] == [target]


@pytest.mark.parametrize(("helper", "use", "target"), HELPERS.values(), ids=HELPERS)
def test_a_helper_is_reported_where_its_target_is_named(helper, use, target):
    tools = "import dataclasses, functools, importlib, sys\n" + textwrap.dedent(helper)
    code = f"{PRELUDE}from .tools import swap\n{use}"
    line = code[: code.index("# here")].count("\n") + 1
    sites = report({"tools.py": tools, "patch.py": code}).sites
    assert [(s["file"], s["line"], s["target"]) for s in sites] == [("acme/patch.py", line, target)]


@pytest.mark.parametrize("code", NOT_PATCHES)
def test_ordinary_code_is_no_site(code):
    assert report(PRELUDE + code).sites == []


@pytest.mark.parametrize(
    "code",
    [
        "def f(name):\n    setattr(Scheduler, name, new)",
        "def f(name):\n    importlib.import_module(name).same = new",
        "def f(engine):\n    type(engine).step = new",
        "def f(model):\n    model.forward = types.MethodType(new, model)",
        "from unittest import mock\ndef f(path):\n    mock.patch(path, new)",
    ],
)
def test_what_cannot_be_resolved_is_listed_as_unknown(code):
    found = report(PRELUDE + code)
    assert [site["verdicts"]["new"] for site in found.sites] == ["unknown"]
    assert (found.code, report(PRELUDE + code, "--strict").code) == (0, 1)


def test_one_dynamic_call_of_a_helper_is_not_hidden_by_the_others():
    code = """
        from vllm import ops
        def swap(name, value):
            setattr(ops, name, value)
        swap("same", print)
        swap(input(), lambda: 1)
    """
    sites = report(code).sites
    assert [(s["line"], s["verdicts"]["old"]) for s in sites] == [(5, "ok"), (6, "unknown")]


def test_a_loop_gives_a_site_for_each_entry():
    code = PRELUDE + "for name in (\n'same',\n'edited'):\n    setattr(ops, name, new)"
    found = [(site["line"], site["target"]) for site in report(code).sites]
    assert found == [(8, SAME), (9, "vllm.ops.edited")]


@pytest.mark.parametrize("pick", ["home, name = ROWS[key]", "row = ROWS[key]; home, name = row"])
def test_the_rows_of_a_table_are_not_mixed(pick):
    code = f"""
        import importlib
        ROWS = dict(a=("core", "Pool"), b=("legacy", "Runner"))
        def install(key):
            {pick}
            getattr(importlib.import_module("vllm." + home), name).run = lambda self: 1
    """
    targets = [site["target"] for site in report(code).sites]
    assert targets == ["vllm.core.Pool.run", "vllm.legacy.Runner.run"]


@pytest.mark.parametrize(
    "loop",
    [
        "for name in dir(self):\n   if name.startswith('patch_'): getattr(self, name)(ops)",
        "for name, step in inspect.getmembers(self):\n   if name[:6] == 'patch_': step(ops)",
    ],
)
def test_methods_that_are_found_by_reflection(loop):
    code = (
        "import inspect\nclass Base:\n def patch_a(self, module): module.same = new\n"
        "class Mine(Base):\n def patch_b(self, module): module.edited = new\n"
        f" def apply(self):\n  {loop}"
    )
    assert [site["target"] for site in report(PRELUDE + code).sites] == [SAME, "vllm.ops.edited"]


def test_a_test_on_a_row_picks_one_side():
    code = """
        for kind, name in ("function", "same"), ("method", "schedule"):
            if kind == "function":
                setattr(ops, name, new)
            else:
                setattr(Scheduler, name, new)
    """
    sites = report(PRELUDE + textwrap.dedent(code)).sites
    assert [site["target"] for site in sites] == [SAME, SCHEDULE]


def test_putting_the_original_back_is_no_second_site():
    code = "old = ops.same\nops.same = new\ndef undo():\n    ops.same = old"
    assert [site["line"] for site in report(PRELUDE + code).sites] == [8]


def test_a_finally_clause_that_undoes_a_swap_is_no_second_site():
    code = "def f(x):\n ops.same = new\n try: yield\n finally:\n  ops.same = x\n  ops.edited = x"
    assert [site["line"] for site in report(PRELUDE + code).sites] == [8, 12]


def test_a_name_that_the_plugin_reexports():
    files = {"compat.py": "from vllm import ops", "patch.py": "from .compat import *\nops.same = 1"}
    assert [site["target"] for site in report(files).sites] == [SAME]


def test_the_plugin_is_never_run(tmp_path):
    report("open('ran', 'w')\nimport os\nos.mkdir('ran')\nx = '%999999999999d' % 1\ny = 9**9**9")
    assert not (tmp_path / "ran").exists()


def test_cycles_and_explosions_end():
    doubling = "x = ['a']\n" + "x = x + x\n" * 40 + "s = 'ab'\n" + "s = s + s\n" * 60
    files = {
        "a.py": "from acme.b import f, name\nfrom acme.b import *\nname.x = f(f)",
        "b.py": "from acme.a import name\nfrom acme.a import *\ndef f(g):\n    return g(g), g(g)",
        "c.py": f"{doubling}import vllm.ops\nvllm.ops.same = x",
    }
    assert [site["target"] for site in report(files).sites] == [SAME]


@pytest.mark.parametrize(
    "step", ["a = dict(a if input() else b); b = dict(a)", "a = b; b = [a, a]"]
)
def test_copying_a_table_again_and_again_stays_small(step):
    code = PRELUDE + "a = b = {input(): input(), 'k': ops}\n" + f"{step}\n" * 60 + "ops.same = a"
    found = report(code)
    assert ([site["target"] for site in found.sites], found.warnings) == ([SAME], [])


def test_tables_past_the_limit_are_reported_and_the_scan_goes_on():
    growth = "  a = a + b\n  if input(): b = a\n" * 60
    found = report(f"{PRELUDE}def f():\n  a = b = [ops]\n{growth}def g():\n  ops.same = new")
    assert [site["target"] for site in found.sites] == [SAME]
    assert "too long to follow" in found.warnings[0]["message"]
