from subclassing import patch, subclass
from upgrades import test_check_and_scan_agree  # noqa: F401


def base(sets="", run="return self.size", more=""):
    init = f"def __init__(self):\n        self.size = 1\n        {sets}"
    methods = f"{init}\n    def run(self):\n        {run}\n    {more}"
    return f"class Root: ...\nclass Base(Root):\n    {methods}"


OLD, NEW = base(), base("self.limit = 2", "return self.limit")
MINE = "class Mine(Base):\n    def __init__(self):{}\n        self.size = 1\n"
QUIET, HERE = MINE.format(""), MINE.format("  # here")
COPY = "def new(self):\n    self.size = 1\n"
OP = "def forward_cuda(self): return self.limit\n    def pick(self): return self.forward_cuda"


def running(name, run, verdict="ok", more=""):
    after = base("self.limit = 2", run, more)
    return subclass(name, OLD, after, QUIET if verdict == "ok" else HERE, verdict)


CASES = [
    patch(
        "a class that is swapped in inherits nothing",
        OLD,
        NEW,
        "class new:\n    def __init__(self): ...\n    def run(self): ...",
        "body",
        "Base",
    ),
    subclass(
        "inherited code reads a new attribute",
        OLD,
        NEW,
        HERE,
        "missing",
        contact="copy",
        kind="crash",
        target="vllm.m.Base.limit",
        change="vllm.m:Base.limit is now read by run",
        detail="this __init__ skips that of Base and never sets limit, which the inherited run "
        "reads at vllm/m.py:7",
        next_step="Set self.limit as upstream does, or call its __init__.",
    ),
    subclass("an old attribute is newly read", base("self.limit = 2"), NEW, HERE, "missing"),
    subclass("it was read on the base", NEW, NEW + "def more(self): ...", QUIET),
    running("nothing reads it", "return self.size"),
    running("it is incremented", "self.limit += 1", "missing"),
    running("the reader sets it first", "self.limit = 3\n        return self.limit"),
    running("the reader tests for it", "return hasattr(self, 'limit') and self.limit"),
    running(
        "another method provides it", "return self.limit", more="def load(self): self.limit = 3"
    ),
    running(
        "another method provides it on both branches",
        "return self.limit",
        more="def load(self, x):\n        if x: self.limit = 3\n        else: self.limit = 4",
    ),
    running(
        "another method may provide it",
        "return self.limit",
        "missing",
        more="def load(self, x):\n        if x: self.limit = 3",
    ),
    running("the class has a default", "return self.limit", more="limit = 0"),
    running(
        "the class makes attributes up", "return self.limit", more="def __getattr__(s, n): ..."
    ),
    subclass(
        "only the skipped constructor calls the reader",
        OLD,
        base("self.limit = 2; self._check()", more="def _check(self): return self.limit"),
        QUIET,
    ),
    subclass(
        "a buffer",
        OLD,
        base("self.register_buffer('limit', 2)", "return self.limit"),
        HERE,
        "missing",
    ),
    subclass("the copy sets it", OLD, NEW, QUIET + "        self.limit, _ = 2, 3"),
    subclass("the copy sets it by name", OLD, NEW, QUIET + "        setattr(self, 'limit', 2)"),
    subclass("the copy sets anything", OLD, NEW, QUIET + "        self.__dict__.update(limit=2)"),
    subclass(
        "a subclass sets it",
        OLD,
        NEW,
        QUIET + "class Heir(Mine):\n    def load(self): self.limit = 2",
    ),
    subclass("its builder sets it", OLD, NEW, QUIET + "def build(made): made.limit = 2"),
    subclass("the reader is overridden", OLD, NEW, QUIET + "    def run(self): return 0"),
    subclass("it calls super", OLD, NEW, QUIET + "        super().__init__()"),
    subclass(
        "it calls super in a block", OLD, NEW, QUIET + "        with open(''): super().__init__()"
    ),
    subclass("it calls the base by name", OLD, NEW, QUIET + "        Base.__init__(self)"),
    subclass("it calls a farther base", OLD, NEW, HERE + "        Root.__init__(self)", "missing"),
    subclass(
        "it jumps over the base", OLD, NEW, HERE + "        super(Base, self).__init__()", "missing"
    ),
    subclass(
        "it calls super on the new release only",
        OLD,
        NEW,
        QUIET + "        if vllm.__version__ != '0.1.0': super().__init__()",
    ),
    subclass(
        "it calls super on the base only",
        OLD,
        NEW,
        HERE + "        if vllm.__version__ == '0.1.0': super().__init__()",
        "missing",
    ),
    subclass(
        "a base of the plugin's does the skipping",
        OLD,
        NEW,
        HERE + "class Heir(Mine):\n    def __init__(self): Mine.__init__(self)",
        "missing",
    ),
    subclass(
        "only another platform's forward reads it",
        OLD,
        base("self.limit = 2", more=OP),
        QUIET + "    def forward_oot(self): ...",
    ),
    subclass("that forward is used", OLD, base("self.limit = 2", more=OP), HERE, "missing"),
    patch("a patched-in copy", OLD, NEW, COPY, "missing", "Base.__init__", contact="copy"),
    patch("that copy sets it", OLD, NEW, COPY + "    self.limit = 2", "body", "Base.__init__"),
    patch(
        "a patch that calls the original",
        OLD,
        NEW,
        "original = Base.__init__\ndef new(self):\n    original(self)",
        "body",
        "Base.__init__",
    ),
    subclass(
        "it calls a mixin's constructor only",
        OLD,
        NEW,
        "class Mixin:\n    def __init__(self): ...\n"
        + HERE.replace("(Base)", "(Base, Mixin)")
        + "        Mixin.__init__(self)",
        "missing",
    ),
    subclass(
        "another method is copied",
        base(more="def load(self): ..."),
        base("", "return self.limit", "def load(self): self.limit = 2"),
        "class Mine(Base):\n    def load(self): ...  # here",
        "missing",
        detail="this load skips that of Base and never sets limit",
    ),
    subclass(
        "the constructor sets it too",
        base(more="def load(self): ..."),
        base("self.limit = 0", "return self.limit", "def load(self): self.limit = 2"),
        "class Mine(Base):\n    def load(self): ...",
    ),
    subclass(
        "upstream only asks whether the reader is overridden",
        OLD,
        base(
            "self.limit = 2",
            "cls = type(self); return cls._read is Base._read",
            "def _read(self): return self.limit",
        ),
        QUIET,
    ),
    subclass(
        "the constructor is blamed, and not each copy that counts",
        base(more="def step(self): ..."),
        base("self.limit = 0", "return self.limit", "def step(self): self.limit = 1"),
        HERE + "    def step(self): ...",
        "missing",
    ),
    subclass(
        "only a subclass overrides the reader",
        OLD,
        NEW,
        HERE + "class Heir(Mine):\n    def run(self): return 0",
        "missing",
    ),
    subclass(
        "a guard picks the constructor",
        OLD,
        NEW,
        QUIET + "        if vllm.__version__ == '0.1.0': Root.__init__(self)\n"
        "        else: Base.__init__(self)",
    ),
    subclass(
        "it calls torch's alone",
        OLD,
        NEW,
        "import torch\n" + HERE + "        torch.nn.Module.__init__(self)",
        "missing",
    ),
    subclass(
        "it calls one that is not known", OLD, NEW, QUIET + "        self.kind.__init__(self)"
    ),
    subclass(
        "another package's base may set it",
        OLD,
        NEW,
        "def Mine():\n    import other\n    class Own(Base, other.Base):\n"
        "        def __init__(self): self.size = 1",
    ),
]
