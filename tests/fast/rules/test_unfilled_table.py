from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

UPSTREAM = """
class Base:
    def add(self, peer):
        self.sizes[peer] = 1
        {}
    def send(self, peer):
        return self.sizes[peer], {}
"""
OLD = UPSTREAM.format("", "0")
NEW = UPSTREAM.format("self.strides[peer] = 2", "self.strides[peer]")
MINE = "class Mine(Base):\n    def join(self, peer):\n        self.sizes[peer] = 3"
ALONE = "    def reset(self, peer):\n        self.sizes[peer] = 0"

CASES = [
    subclass(
        "a new table is filled beside it",
        OLD,
        NEW,
        MINE + "  # here",
        "missing",
        contact="copy",
        target="vllm.m.Base.strides",
        detail="the inherited send looks up",
        next_step="Fill self.strides as upstream's add does.",
    ),
    subclass("the plugin fills that too", OLD, NEW, MINE + "\n        self.strides[peer] = 3"),
    subclass("the reader is overridden", OLD, NEW, MINE + "\n    def send(self, peer): ..."),
    subclass(
        "the reader can do without",
        OLD,
        UPSTREAM.format("self.strides[peer] = 2", "self.strides.get(peer)"),
        MINE,
    ),
    subclass("the reader asks first", OLD, NEW.rstrip() + " if peer in self.strides else 0", MINE),
    subclass("upstream also fills the old one alone", OLD, NEW + ALONE, MINE),
    subclass("the table is old", NEW, NEW.replace("= 2", "= 4"), MINE),
    subclass("it is in a comment", OLD, NEW, MINE.replace("self.sizes", "pass  # self.sizes")),
    subclass(
        "a guard keeps it for the base",
        OLD,
        NEW,
        MINE.replace("self.sizes", "if vllm.__version__ == '0.1.0':\n            self.sizes"),
    ),
]
