from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401


def base(methods, header="ABC"):
    return f"from abc import *\nclass Base({header}):\n    {methods}"


ABSTRACT = "@abstractmethod\n    def wait(self): ..."
OLD, NEW = base("pass"), base(ABSTRACT)
MINE, HERE = "class Mine(Base): ...", "class Mine(Base): ...  # here"
HEIR = "\nclass Heir(Mine):\n    def wait(self): ..."
LOOSE = "from abc import abstractmethod\nclass Base:\n    @abstractmethod\n    def old(self): ...\n"
CALLED = "    @abstractmethod\n    def fresh(self): ...\n    def run(self): self.fresh()\n"


CASES = [
    subclass(
        "a new abstract method",
        OLD,
        NEW,
        HERE,
        "missing",
        contact="abstract",
        kind="crash",
        target="vllm.m.Base.wait",
        change="vllm.m:Base.wait is new and abstract",
        detail="Mine cannot be instantiated: it lacks the abstract method wait",
        next_step="Implement wait.",
    ),
    subclass(
        "a method became abstract",
        base("def wait(self): ..."),
        NEW,
        HERE,
        "missing",
        change="vllm.m:Base.wait became abstract",
    ),
    subclass(
        "a static one",
        OLD,
        base("@staticmethod\n    @abstractmethod\n    def wait(): ..."),
        HERE,
        "missing",
        detail="Mine is incomplete",
    ),
    subclass("by metaclass", OLD, base(ABSTRACT, "metaclass=ABCMeta"), HERE, "missing"),
    subclass("without ABCMeta", OLD, base(ABSTRACT, ""), MINE),
    subclass("it has the method", OLD, NEW, "class Mine(Base):\n    def wait(self): ..."),
    subclass("it has an attribute of that name", OLD, NEW, "class Mine(Base):\n    wait = print"),
    subclass("it is given the method later", OLD, NEW, MINE + "\nMine.wait = print"),
    subclass(
        "a mixin has it",
        OLD,
        NEW,
        "class Mixin:\n    def wait(self): ...\nclass Mine(Mixin, Base): ...",
    ),
    subclass(
        "a mixin has it too late",
        OLD,
        NEW,
        "class Mixin:\n    def wait(self): ...\nclass Mine(Base, Mixin): ...  # here",
        "missing",
    ),
    subclass("it was abstract on the base", base(ABSTRACT.replace("wait", "stop")), NEW, MINE),
    subclass("it is only a base of the plugin's", OLD, NEW, MINE + HEIR),
    subclass("that base is built too", OLD, NEW, HERE + HEIR + "\ndef f(): Mine()", "missing"),
    subclass(
        "that base is named too", OLD, NEW, HERE + HEIR + "\nX = 'PLUGIN.new.Mine'", "missing"
    ),
    subclass(
        "two new ones",
        OLD,
        base(ABSTRACT + "\n    " + ABSTRACT.replace("wait", "wake")),
        HERE,
        "missing",
        change="vllm.m:Base.wake is new and abstract",
    ),
    subclass(
        "it comes after a plain one",
        OLD,
        base(f"def go(self): ...\n    {ABSTRACT}"),
        HERE,
        "missing",
    ),
    subclass(
        "a class without ABCMeta calls it",
        LOOSE,
        LOOSE + CALLED,
        "class Mine(Base):\n    def old(self): ...",
        "missing",
        detail="Mine is incomplete: it lacks the abstract method fresh",
    ),
    subclass(
        "the subclass of such a class was never complete",
        LOOSE,
        LOOSE + CALLED,
        "class Mine(Base): ...",
    ),
    subclass(
        "a hook hands that base to vLLM",
        *(OLD, NEW, HERE + HEIR + "\ndef get_impl_cls(x):\n    return Heir if x else Mine"),
        "missing",
    ),
]
