from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401


def base(parameters, caller="", rest=""):
    return f"class Base:\n    def step(self, {parameters}): ...\n    {caller}\n{rest}"


def inherited(parameters, arguments):
    return base(parameters, f"def run(self): self.step({arguments})")


def outside(parameters, call):
    return base(parameters, rest=f"def drive(thing: Base): {call}")


OLD, NEW = inherited("a", "1"), inherited("a, b=0", "1, b=2")
MINE = "class Mine(Base):\n    def step(self, a): ..."
HERE = MINE + "  # here"
RIVAL = "\nclass Other:\n    def step(self, a, b=0): ...\n"
CHECKED = """
if TYPE_CHECKING:
    from vllm.n import Other
def drive(base: "Other"): base.step({})
"""
LAYER = """
class Op:
    @classmethod
    def register_oot(cls, op=None, name=None): ...
    def forward_oot(self, *args, **kwargs): ...
class Norm(Op):
    def __init__(self, size{0}): ...
    def forward_native(self, x{1}): ...
class Block:
    def __init__(self):
        self.norm = Norm(8{2})
    def forward(self, x):
        return self.norm(x{3})
"""
PLAIN_LAYER = LAYER.format("", "", "", "")
WIDER_LAYER = LAYER.format(", eps=0", "", ", eps=1", "")
NORM = "class Mine(Norm):\n    def __init__(self, size): super().__init__(size)"
CHOSEN = "class CacheImpl:\n    def __init__(self, {0}): ...\ndef make(config, **more):\n    {1}"
IMPL = "class Mine(CacheImpl):\n    def __init__(self, a): ..."
WORKER = """
class Runner:
    def step(self, a{0}): ...
    def profile(self): self.step(1{1})
class WorkerBase: ...
class Worker(WorkerBase):
    def __init__(self):
        self.runner = Runner()
    def work(self):
        {2}
"""
KEPT = """
class Kept(Runner):
    def step(self, a): ...{1}
class Mine({0}):
    def __init__(self):
        self.runner = Kept()
"""


def chosen(name, before, after, code=IMPL + "  # here", verdict="signature", wider="a, b=0"):
    return subclass(name, CHOSEN.format("a", before), CHOSEN.format(wider, after), code, verdict)


def kept(name, call, code, verdict="ok"):
    before = WORKER.format("", "", call.format(""))
    after = WORKER.format(", b=0", ", b=2" * ("profile" in call), call.format(", b=2"))
    return subclass(name, before, after, code, verdict)


HEIR = "class Heir(Base):\n    def step(self, {}): ...\n    def go(self): self.step({})"
STEADY = "class Steady:\n    def step(self, a): ...\n"
DRIVER = "from vllm.m import Base\ndef drive(thing: Base): thing.step(1, b=2)"
RPC = "class WorkerBase: ...\ndef send(x): x.collective_rpc('other')\n"
INTERFACE = """
class QueueInterface:
    def __init__(self, a{}): ...
def build(config):
    Queue = config.get_queue_cls()
    return Queue(a=1{})
"""
OPTIONS = "\n    o = {}\n        {},\n    {}\n    {}\n    thing.step(**o)"
PLATFORMS = {
    "platforms.interface": "class Platform: ...",
    "platforms.cuda": "from vllm.platforms.interface import *\nclass CudaPlatform(Platform): ...",
}


def on_platform(name, caller, platform, verdict):
    before = {**PLATFORMS, "m": base("a")}
    after = {**PLATFORMS, "m": base("a, b=0"), caller: DRIVER}
    code = f"import vllm.platforms.cuda\nclass Own(vllm.platforms.{platform}): ...\n"
    return subclass(name, before, after, code + (MINE if verdict == "ok" else HERE), verdict)


CASES = [
    subclass(
        "an inherited method passes a new keyword",
        OLD,
        NEW,
        HERE,
        "signature",
        contact="override",
        kind="crash",
        target="vllm.m.Base.step",
        change="vllm.m:Base.step gained `b`",
        detail="the override cannot take the call at vllm/m.py:3: got an unexpected keyword "
        "argument 'b' (upstream takes (a, b=...))",
        next_step="Give the override upstream's parameters.",
        on_base=False,
    ),
    subclass("nobody passes the new parameter", OLD, inherited("a, b=0", "1"), MINE),
    subclass("it takes the new parameter", OLD, NEW, MINE.replace("a)", "a, **more)")),
    subclass("it did not fit on the base either", NEW, NEW + "\nx = 1", MINE),
    subclass(
        "the same caller did not fit on the base",
        NEW,
        inherited("a, c=0", "1, c=2"),
        MINE,
    ),
    subclass(
        "only the call changed",
        inherited("a, b=0", "1"),
        NEW,
        HERE,
        "signature",
        change="vllm.m:Base.step is called with other arguments",
    ),
    subclass(
        "a parameter that it requires is no longer passed",
        OLD,
        inherited("", ""),
        HERE,
        "signature",
        change="vllm.m:Base.step lost `a`",
    ),
    subclass(
        "two arguments change places",
        inherited("a, b", "1, 2"),
        inherited("b, a", "2, 1"),
        "class Mine(Base):\n    def step(self, a, b): ...  # here",
        "signature",
        detail="the argument for 'b' would land in 'a'",
    ),
    subclass(
        "upstream gains a method of its name",
        "class Base: ...",
        NEW,
        HERE,
        "signature",
        change="vllm.m:Base.step is new",
    ),
    subclass("a stub that only raises", OLD, NEW, MINE.replace("...", "raise NotImplementedError")),
    subclass("a property", OLD, NEW, "class Mine(Base):\n    @property\n    def step(self): ..."),
    subclass("the caller is overridden", OLD, NEW, MINE + "\n    def run(self): self.step(1)"),
    subclass(
        "the caller's override hands on",
        OLD,
        NEW,
        HERE + "\n    def run(self): super().run()",
        "signature",
    ),
    subclass(
        "the caller is a helper of what is overridden",
        base("a", "def _help(self): self.step(1)\n    def run(self): self._help()"),
        base("a, b=0", "def _help(self): self.step(1, 2)\n    def run(self): self._help()"),
        MINE + "\n    def run(self): self.step(1)",
    ),
    subclass(
        "the plugin calls that helper",
        base("a", "def _help(self): self.step(1)"),
        base("a, b=0", "def _help(self): self.step(1, 2)"),
        HERE + "\n    def run(self): self._help()",
        "signature",
    ),
    subclass(
        "the caller is a sibling",
        base("a", rest="class Heir(Base):\n    def run(self): self.step(1)"),
        base("a, b=0", rest="class Heir(Base):\n    def run(self): self.step(1, 2)"),
        MINE,
    ),
    subclass(
        "a call on an object",
        outside("a", "thing.step(1)"),
        outside("a, b=0", "thing.step(1, 2)"),
        HERE,
        "signature",
    ),
    subclass(
        "a call on upstream's own class",
        outside("a", "Base.step(thing, 1)"),
        outside("a, b=0", "Base.step(thing, 1, b=2)"),
        MINE,
    ),
    subclass(
        "a call on another class, which only type checkers import",
        {"m": base("a"), "n": RIVAL, "o": CHECKED.format("1")},
        {"m": base("a, b=0"), "n": RIVAL, "o": CHECKED.format("1, b=2")},
        MINE,
    ),
    subclass(
        "a call that may be for another class",
        base("a", rest="def drive(x): x.step(1)" + RIVAL),
        base("a, b=0", rest="def drive(x): x.step(1, 2)" + RIVAL),
        MINE,
    ),
    subclass(
        "such a call names the new parameter",
        base("a", rest="def drive(x): x.step(1)" + RIVAL),
        base("a, b=0", rest="def drive(x): x.step(1, b=2)" + RIVAL),
        HERE,
        "signature",
    ),
    subclass(
        "the call hides its arguments, and one more is required",
        outside("a", "thing.step(*args)"),
        outside("a, b", "thing.step(*args)"),
        HERE,
        "signature",
        detail="the override takes (a): too many positional arguments",
    ),
    subclass("one more is required, and nothing calls it", base("a"), base("a, b"), MINE),
    subclass(
        "a mixin",
        OLD,
        NEW,
        "class Mixin:\n    def step(self, a): ...  # here\nclass Mine(Mixin, Base): ...",
        "signature",
    ),
    subclass(
        "a mixin that comes too late",
        OLD,
        NEW,
        "class Mixin:\n    def step(self, a): ...\nclass Mine(Base, Mixin): ...",
    ),
    subclass(
        "an upstream class hands on to the plugin's",
        base("a", rest="class Heir(Base):\n    def step(self, a): super().step(a)"),
        base("a, b=0", rest="class Heir(Base):\n    def step(self, a): super().step(a, 2)"),
        "class Mid(Base):\n    def step(self, a): ...  # here\nclass Mine(Heir, Mid): ...",
        "signature",
    ),
    subclass(
        "a sibling hands on to the base",
        base("a", rest="class Heir(Base):\n    def step(self, a): super().step(a)"),
        base("a, b=0", rest="class Heir(Base):\n    def step(self, a): super().step(a, 2)"),
        MINE,
    ),
    subclass(
        "through a generic base of the plugin's",
        OLD,
        NEW,
        "class Mid(Base[int]): ...\nclass Mine(Mid[int]):\n    def step(self, a): ...  # here",
        "signature",
    ),
    subclass(
        "one change for a whole family",
        OLD + "class Heir(Base):\n    def step(self, a): ...",
        NEW + "class Heir(Base):\n    def step(self, a, b=0): ...",
        HERE.replace("Base", "Heir"),
        "signature",
        change="vllm.m:Base.step gained `b`",
    ),
    subclass(
        "a guard picks the method",
        OLD,
        NEW,
        """
        class Mine(Base):
            if vllm.__version__ == "0.1.0":
                def step(self, a): ...
            else:
                def step(self, a, b=0): ...
        """,
    ),
    subclass(
        "a guard turns the class off",
        OLD,
        NEW,
        """
        Mine = None
        if vllm.__version__ == "0.1.0":
            class Mine(Base):
                def step(self, a): ...
        """,
    ),
    subclass("a layer that is not registered", PLAIN_LAYER, WIDER_LAYER, NORM),
    subclass(
        "a layer registered by decorator",
        PLAIN_LAYER,
        WIDER_LAYER,
        f"@Norm.register_oot\n{NORM}  # here",
        "signature",
        change="vllm.m:Norm.__init__ gained `eps`",
    ),
    subclass(
        "a layer registered by a call",
        PLAIN_LAYER,
        WIDER_LAYER,
        f"{NORM}  # here\nOp.register_oot(op=Mine, name='Norm')",
        "signature",
    ),
    subclass(
        "a layer registered from a table",
        PLAIN_LAYER,
        WIDER_LAYER,
        f"{NORM}  # here\nfor k, v in {{'Norm': Mine}}.items(): Op.register_oot(v, k)",
        "signature",
    ),
    subclass(
        "a layer added to such a table",
        PLAIN_LAYER,
        WIDER_LAYER,
        f"{NORM}  # here\nops = {{}}\nops['Norm'] = Mine\nfor k in ops: Op.register_oot(ops[k], k)",
        "signature",
    ),
    subclass(
        "a layer registered under another name",
        PLAIN_LAYER,
        WIDER_LAYER,
        f"@Op.register_oot(name='Else')\n{NORM}",
    ),
    subclass(
        "forward_oot is given what forward_native takes",
        PLAIN_LAYER,
        LAYER.format("", ", rest=None", "", ", x"),
        "class Mine(Norm):\n    def forward_oot(self, x): ...  # here",
        "signature",
        change="vllm.m:Norm.forward_native gained `rest`",
    ),
    chosen("built through a variable", "config.impl_cls(1)", "config.impl_cls(1, b=2)"),
    chosen(
        "upstream keeps a call for the old parameters",
        "impl_cls(1)",
        "impl_cls(1) if is_old(impl_cls) else impl_cls(1, 2)",
        IMPL,
        "ok",
    ),
    chosen("built from a getter", "config.get_impl_cls()(1)", "config.get_impl_cls()(1, 2)"),
    chosen(
        "built through a getter's result",
        "Impl = config.get_impl_cls()\n    Impl(1)",
        "Impl = config.get_impl_cls()\n    Impl(1, 2)",
    ),
    chosen("built from hidden arguments", "impl_cls(**more)", "impl_cls(**more)", wider="a, b"),
    chosen("a variable for another kind", "cache_cls(1)", "cache_cls(1, 2)", IMPL, "ok"),
    chosen("a variable for another impl", "moe_impl_cls(1)", "moe_impl_cls(1, 2)", IMPL, "ok"),
    chosen("a call that the base does not have", "pass", "impl_cls(1, 2)", IMPL, "ok"),
    chosen("the plugin builds it", "impl_cls(1)", "impl_cls(1, 2)", IMPL + "\nMine(1)", "ok"),
    kept("another worker keeps it", "self.runner.step(1{})", KEPT.format("WorkerBase", "")),
    kept(
        "a subclass of the caller keeps it",
        "self.runner.step(1{})",
        KEPT.format("Worker", "  # here"),
        "signature",
    ),
    kept(
        "only vLLM's worker calls the caller",
        "self.runner.profile()",
        KEPT.format("WorkerBase", ""),
    ),
    kept(
        "the plugin's worker calls the caller",
        "self.runner.profile()",
        KEPT.format("WorkerBase", "  # here") + "        self.runner.profile()",
        "signature",
    ),
    kept(
        "the plugin's worker inherits that call",
        "self.runner.profile()",
        KEPT.format("Worker", "  # here"),
        "signature",
    ),
    subclass(
        "upstream calls it in another thread",
        "class Base:\n def shake(self, a): ...\n def run(self): self.pool.submit(self.shake, 1)",
        "class Base:\n def shake(self, a, b=0): ...\n"
        " def run(self): self.pool.submit(self.shake, 1, 2)",
        "class Mine(Base):\n    def shake(self, a): ...  # here",
        "signature",
    ),
    subclass(
        "only the nearest of a family changed",
        base("a") + HEIR.format("a", "1"),
        base("a") + HEIR.format("a, b=0", "1, 2"),
        HERE.replace("Base", "Heir"),
        "signature",
        change="vllm.m:Heir.step gained `b`",
    ),
    subclass(
        "a mixin fits its first user, and not its second",
        STEADY + OLD,
        STEADY + NEW,
        "class Mixin:\n    def step(self, a): ...  # here\n"
        "class First(Mixin, Steady): ...\nclass Mine(Mixin, Base): ...",
        "signature",
    ),
    subclass(
        "a call on a nearer base, which inherits the method",
        base("a", rest=f"class Heir(Base): ...\ndef drive(x: Heir): x.step(1){RIVAL}"),
        base("a, b=0", rest=f"class Heir(Base): ...\ndef drive(x: Heir): x.step(1, 2){RIVAL}"),
        HERE.replace("Base", "Heir"),
        "signature",
    ),
    subclass("it never stood in for upstream's", base("a, b"), inherited("a, b", "1, 2"), MINE),
    subclass(
        "a doubtful call names only old parameters",
        base("a, b=0", rest="def drive(x): x.step(0, b=1)" + RIVAL),
        base("a, z=0, b=0", rest="def drive(x): x.step(0, 0, b=1)" + RIVAL.replace("b=", "z, b=")),
        MINE.replace("a)", "a, b=0)"),
    ),
    subclass(
        "a caller in another module had the same fault",
        {"m": inherited("a, b=0", "1"), "o": DRIVER},
        {"m": NEW, "o": DRIVER},
        MINE,
    ),
    subclass(
        "another caller had another fault",
        base("a, b=0, c=0", "def run(self): self.step(1)", "def f(x: Base): x.step(1, b=2)"),
        base("a, b=0, c=0", "def run(self): self.step(1, c=2)", "def f(x: Base): x.step(1, b=2)"),
        HERE,
        "signature",
        detail="'c'",
    ),
    subclass(
        "the same caller passed too many on the base",
        inherited("a, b=0", "1, 2"),
        inherited("a, b=0, c=0", "1, c=3"),
        MINE,
    ),
    subclass(
        "it lacked a required one on the base",
        outside("a, b", "thing.step(*args)"),
        outside("a, b, c", "thing.step(*args)"),
        MINE,
    ),
    subclass(
        "upstream's own takes anything after the required ones",
        outside("a", "thing.step(*args)"),
        outside("a, b, *rest", "thing.step(*args)"),
        MINE,
    ),
    subclass(
        "a worker's method that is not sent by name, with doubtful calls",
        RPC + base("a", rest="def f(x): x.step(*args)" + RIVAL),
        RPC + base("a, b", rest="def f(x): x.step(*args)\ndef g(x): x.step(1, *args)" + RIVAL),
        HERE.replace("(Base)", "(Base, WorkerBase)"),
        "signature",
        detail="the override takes (a)",
    ),
    chosen(
        "built through a setting",
        "Impl = config.impl_cls\n    Impl(1)",
        "Impl = config.get_impl_cls()\n    Impl(1, 2)",
    ),
    subclass(
        "it implements an interface, and is built through a variable",
        *(INTERFACE.format(more, call) for more, call in [("", ""), (", b=0", ", b=1")]),
        "class Mine(QueueInterface):\n    def __init__(self, a): ...  # here",
        "signature",
    ),
    subclass(
        "a required parameter went, and the only call is doubtful",
        base("a", rest="def drive(x): x.step(1)" + RIVAL),
        base("", rest="def drive(x): x.step()" + RIVAL.replace("a, b=0", "")),
        HERE,
        "signature",
    ),
    *(
        subclass(name, outside("a", "thing.step(1)"), outside("a, b=0", body), code, verdict)
        for name, body, code, verdict in [
            ("a dict() is unpacked", OPTIONS.format("dict(", "b=2", ")", ""), HERE, "signature"),
            ("a written dict is", OPTIONS.format("{", "'b': 2", "}", ""), HERE, "signature"),
            ("the key is taken out", OPTIONS.format("{", "'b': 2", "}", "o.pop('b')"), MINE, "ok"),
            ("it holds an old key", OPTIONS.format("dict(", "a=2", ")", ""), MINE, "ok"),
        ]
    ),
    on_platform("only a GPU library's code passes it", "flashinfer", "interface.Platform", "ok"),
    on_platform("and the plugin runs on CUDA", "flashinfer", "cuda.CudaPlatform", "signature"),
    on_platform("any other code does", "warm_up", "interface.Platform", "signature"),
]
