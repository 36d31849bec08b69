from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

OLD = "class Base:\n    def run(self): ...\nbase: Base\ndef start(): ..."
NEW = (
    "class Base:\n    def seed(self): raise NotImplementedError\n"
    "base: Base\ndef start(): base.seed()"
)
MINE = "class Mine(Base): ..."
CALLS = "\ndef go(): vllm.m.start()"

CASES = [
    subclass(
        "a function that the plugin calls needs a new hook",
        OLD,
        NEW,
        f"{MINE}  # here{CALLS}",
        "missing",
        change="vllm.m:Base.seed must now be implemented",
        detail="Mine lacks seed, whose default raises NotImplementedError; the plugin calls start, "
        "which calls it at vllm/m.py:4",
        next_step="Implement seed.",
    ),
    subclass("the plugin never calls that function", OLD, NEW, MINE),
    subclass("it has the hook", OLD, NEW, f"class Mine(Base):\n    def seed(self): ...{CALLS}"),
    subclass("its subclass has", OLD, NEW, f"{MINE}\nclass Heir(Mine):\n    seed = print{CALLS}"),
    subclass("the default works", OLD, NEW.replace("raise Not", "return Not"), MINE + CALLS),
    subclass("it was a stub on the base", NEW, NEW + "\nmore = 1", MINE + CALLS),
    subclass(
        "it comes after another method",
        OLD,
        NEW.replace("class Base:", "class Base:\n    def run(self): ..."),
        f"{MINE}  # here{CALLS}",
        "missing",
    ),
]
