from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

BODY = "return [item.strip() for item in sorted(a) if item]"


def base(hook, caller=None, rest=""):
    caller = f"self.{hook}(1)" if caller is None else caller
    return f"class Base:\n    def {hook}(self, a): {BODY}\n    def run(self): {caller}\n{rest}"


OLD, RENAMED = base("prepare"), base("prepare_all")
GONE = "class Base:\n    def run(self): pass\n"
MINE = "class Mine(Base):\n    def prepare(self, a): return a"
HERE = MINE + "  # here"
DEPRECATED = base("prepare", "pass").replace("    def prepare", "    @deprecated\n    def prepare")
DRIVE = "def drive(thing): thing.prepare(1)\n"
PRIVATE = "class Mine(Base):\n    def _prepare(self, a): return a"


FAMILY = "class Root:\n    def prepare(self, a): ...\n"
SETUP = "class Base:\n    def run(self): self.setup()\n    def setup(self): pass\n"
FALLBACK = "def find(x):\n    return getattr(x, 'setup', None) or getattr(x, 'prepare')\n"
FORWARD = (
    "class Base:\n    def setup(self):\n        if hasattr(self, 'prepare'): self.prepare(1)\n"
)


CASES = [
    subclass(
        "the hook is gone",
        OLD,
        GONE,
        HERE,
        "missing",
        contact="override",
        kind="no-op",
        change="vllm.m:Base.prepare is gone",
        detail="vllm.m:Base has no 'prepare'; vLLM never calls this override",
        next_step="Move its work to the hook that upstream now calls, or delete it.",
    ),
    subclass(
        "the hook was renamed",
        OLD,
        RENAMED,
        HERE,
        "missing",
        moved_to="vllm.m:Base.prepare_all",
        next_step="Override vllm.m:Base.prepare_all instead.",
    ),
    subclass("the hook is as it was", OLD, OLD + "x = 1", MINE),
    subclass("it was called from outside", base("prepare", "pass", DRIVE), GONE, HERE, "missing"),
    subclass("it was never called", base("prepare", "pass"), GONE, MINE),
    subclass("its caller is overridden", OLD, GONE, MINE + "\n    def run(self): self.prepare(1)"),
    subclass("the class is the plugin's own", OLD, GONE, MINE.replace("(Base)", "")),
    subclass("it serves both", OLD, RENAMED, MINE + "\n    def prepare_all(self, a): return a"),
    subclass(
        "a new hook of another kind calls it",
        OLD,
        "class Base:\n    def run(self): self.setup()\n    def setup(self): pass",
        MINE + "\n    def setup(self): self.prepare(1)",
    ),
    subclass(
        "it overrides an unrelated new hook",
        OLD,
        "class Base:\n    def run(self): self.setup()\n    def setup(self): pass",
        HERE + "\n    def setup(self): pass",
        "missing",
    ),
    subclass("it only raises", OLD, GONE, MINE.replace("return a", "raise NotImplementedError")),
    subclass("the ancestors still call it", OLD, GONE.replace("pass", "self.prepare(1)"), MINE),
    subclass("upstream asks for it", OLD, GONE + "def f(x): hasattr(x, 'prepare')", MINE),
    subclass("upstream calls it on any object", OLD, GONE + DRIVE, MINE),
    subclass(
        "the calls that remain are another class's",
        OLD,
        GONE + DRIVE + "class Other:\n    def prepare(self, a): ...",
        HERE,
        "missing",
    ),
    subclass(
        "another package's base may call it",
        OLD,
        GONE,
        "def never():\n    import other\n    class Own(Base, other.Base):\n"
        "        def prepare(self, a): return a\nMine = never",
    ),
    subclass(
        "it moved to a base",
        OLD,
        OLD.replace("Base", "Root") + "class Base(Root): ...",
        MINE,
    ),
    subclass(
        "the class lost the base that had it",
        OLD.replace("Base", "Root") + "class Base(Root): ...",
        OLD.replace("Base", "Root") + "class Base: ...",
        HERE,
        "missing",
        change="vllm.m:Base no longer inherits `prepare`",
    ),
    subclass(
        "it stays, and its caller went",
        OLD,
        base("prepare", "pass"),
        HERE,
        "missing",
        change="vllm.m:Base.prepare is no longer called",
        detail="no code that runs for Mine calls prepare any more",
    ),
    subclass("it stays, deprecated", base("prepare", "pass", DRIVE), DEPRECATED, HERE, "missing"),
    subclass("its caller moved out of the class", OLD, base("prepare", "pass", DRIVE), MINE),
    subclass(
        "it stays, and the plugin calls it", OLD, base("prepare", "pass"), MINE + "\n" + DRIVE
    ),
    subclass(
        "a private one stays, and the class calls it",
        base("_prepare"),
        base("_prepare", "pass"),
        PRIVATE + "\n    def more(self): self._prepare(1)",
    ),
    subclass(
        "a private one stays, and only namesakes are called",
        base("_prepare"),
        {"m": base("_prepare", "pass"), "n": "def f(x): x._prepare(1)"},
        PRIVATE + "  # here\ndef f(x): x._prepare(1)",
        "missing",
    ),
    subclass(
        "a function beside the class called it",
        base("_prepare", "pass", "def op(self): self._prepare(1)"),
        GONE,
        PRIVATE + "  # here",
        "missing",
    ),
    subclass(
        "Python calls it",
        base("__len__"),
        GONE,
        "class Mine(Base):\n    def __len__(self): return 0",
    ),
    subclass(
        "a guard leaves it out",
        OLD,
        GONE,
        """
        class Mine(Base):
            if hasattr(Base, "prepare"):
                def prepare(self, a): return a
        """,
    ),
    subclass(
        "a guard brings it in only where it is gone",
        OLD,
        GONE,
        """
        class Mine(Base):
            if not hasattr(Base, "prepare"):
                def prepare(self, a): return a
        """,
    ),
    subclass("it only raises again", OLD, GONE, MINE.replace("return a", "raise")),
    subclass("it calls a namesake", OLD, GONE, DRIVE.replace("(1)", "()") + HERE, "missing"),
    subclass("the plugin has become its caller", OLD, GONE, f"{DRIVE}{MINE}"),
    subclass(
        "it only hands the call on",
        OLD,
        GONE,
        "class Mine(Base):\n    def prepare(self, a): return self.inner.prepare(a)  # here",
        "missing",
    ),
    subclass(
        "a whole family lost it, and a helper of the plugin's still calls it",
        FAMILY + OLD.replace("Base", "Base(Root)"),
        "class Root: ...\n" + GONE.replace("Base", "Base(Root)"),
        HERE + "\n    def helper(self): self.prepare(1)",
        "missing",
        change="vllm.m:Root.prepare is gone",
    ),
    subclass(
        "the class has another base now",
        OLD.replace("Base", "Root") + "class Base(Root): ...",
        OLD.replace("Base", "Root") + "class Other: ...\nclass Base(Other): ...",
        HERE,
        "missing",
        change="vllm.m:Base no longer inherits `prepare`",
    ),
    subclass(
        "only the nearest of a family is deprecated",
        FAMILY + base("prepare", "pass", DRIVE).replace("Base", "Base(Root)"),
        FAMILY + DEPRECATED.replace("Base", "Base(Root)"),
        HERE,
        "missing",
    ),
    subclass(
        "only the nearest of a family is reshaped",
        FAMILY + base("prepare", "pass", DRIVE).replace("Base", "Base(Root)"),
        FAMILY + base("prepare", "pass").replace("Base", "Base(Root)").replace("a):", "a, b=0):"),
        HERE,
        "missing",
    ),
    subclass(
        "a mixin's first user is the one that is named",
        OLD + OLD.replace("Base", "Second"),
        base("prepare", "pass") + base("prepare", "pass").replace("Base", "Second"),
        "class Mixin:\n    def prepare(self, a): return a  # here\n"
        "class Mine(Mixin, Base): ...\nclass Also(Mixin, Second): ...",
        "missing",
        change="vllm.m:Base.prepare is no longer called",
        detail="no code that runs for Mine calls",
    ),
    subclass(
        "the fallback to it is for classes without the new hook",
        OLD,
        SETUP + FALLBACK,
        HERE,
        "missing",
        moved_to="vllm.m:Base.setup",
        detail="vllm.m:Base has setup in place of prepare, and never falls back to that",
    ),
    subclass("the class lacks the hook that is asked for first", OLD, GONE + FALLBACK, MINE),
    subclass(
        "another class's new hook falls back to it",
        OLD,
        SETUP + FORWARD.replace("Base", "Other"),
        HERE,
        "missing",
    ),
    subclass(
        "its own new hook falls back to it", OLD, FORWARD + "    def run(self): self.setup()", MINE
    ),
    subclass("it was renamed, and the plugin calls it too", OLD, RENAMED, DRIVE + HERE, "missing"),
]
