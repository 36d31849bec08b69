from subclassing import patch, subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

UPSTREAM = """
import torch
class Buffer:
    def __init__(self):
        self.host = self.cpu = 0
class Base:
    def __init__(self):
        self.slots = {}
    def make(self) -> Buffer: ...
"""
OLD, NEW = UPSTREAM.format("self.make()"), UPSTREAM.format("torch.zeros(4)")
MINE = "class Mine(Base):\n    def run(self):\n        return self.slots.host"
OWN = (
    "\n    def __init__(self, on):\n        super().__init__()\n        {}self.slots = self.make()"
)

RUNS = "    def run(self): ...\n"
PATCH = "def new(self):\n    return self.slots.host"

CASES = [
    patch("a patch uses it", OLD + RUNS, NEW + RUNS, PATCH + "  # here", "signature", "Base.run"),
    patch(
        "the plugin sets it elsewhere",
        OLD + RUNS,
        NEW + RUNS,
        PATCH + "\ndef other(self): self.slots = self.make()",
        "ok",
        "Base.run",
    ),
    subclass(
        "a wrapper became a tensor",
        OLD,
        NEW,
        MINE + "  # here",
        "signature",
        contact="attribute",
        change="vllm.m:Base.slots is now a tensor, and was a `Buffer`",
        detail="uses its `host`",
    ),
    subclass("it was built directly", UPSTREAM.format("Buffer()"), NEW, MINE, "signature"),
    subclass("a tensor has that too", OLD, NEW, MINE.replace("host", "cpu")),
    subclass("the wrapper never had it", OLD, NEW, MINE.replace("host", "sum()")),
    subclass("it was a tensor before", UPSTREAM.format("torch.ones(4)"), NEW, MINE),
    subclass("the plugin builds its own", OLD, NEW, MINE + OWN.format("")),
    subclass("it only sometimes does", OLD, NEW, MINE + OWN.format("if on: "), "signature"),
]
