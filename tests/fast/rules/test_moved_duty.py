from subclassing import patch, subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

UPSTREAM = """
class Cache:
    def find(self, a):
        {}
        return a
    {}
class Base:
    def plan(self):
        self.cache.find(1)
        {}
"""
COUNT = "def count(self):\n        self.hits += 1"
OLD = UPSTREAM.format("self.hits += 1", "", "")
NEW = UPSTREAM.format("", COUNT, "self.cache.count()")
MINE = "class Mine(Base):\n    def plan(self):\n        self.cache.find(2)"

CASES = [
    subclass(
        "a part of the work has its own method",
        OLD,
        NEW,
        MINE + "  # here",
        "missing",
        kind="no-op",
        change="vllm.m:Cache.find leaves work to `count`",
        next_step="Call count as upstream does.",
    ),
    patch("in a patch", OLD, NEW, "def new(self): self.cache.find(2)", "missing", "Base.plan"),
    subclass("the copy calls both", OLD, NEW, MINE + "\n        self.cache.count()"),
    subclass("it hands on", OLD, NEW, MINE + "\n        super().plan()"),
    subclass("the old method calls the new", OLD, NEW.replace("return a", "self.count()"), MINE),
    subclass("the work is new", UPSTREAM.format("", "", ""), NEW, MINE),
    subclass(
        "a guard keeps the call for the base",
        OLD,
        NEW,
        MINE.replace("self.cache", "if vllm.__version__ == '0.1.0':\n            self.cache"),
    ),
]
