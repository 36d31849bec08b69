from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

OLD = "class Base:\n    graphs: bool = False\ndef build(kind): return kind.graphs"
NEW = OLD.replace("graphs", "capture_mode")
MINE = "class Mine(Base):\n    graphs = True"

CASES = [
    subclass(
        "the setting is gone",
        OLD,
        NEW,
        f"{MINE}  # here",
        "missing",
        contact="override",
        kind="no-op",
        target="vllm.m.Base.graphs",
        detail="vLLM never reads the value that is set here",
        next_step="Find its successor",
    ),
    subclass(
        "it was renamed",
        OLD,
        OLD.replace("graphs", "_graphs"),
        f"{MINE}  # here",
        "missing",
        next_step="Set vllm.m:Base._graphs instead.",
    ),
    subclass("it stays", OLD, OLD + "\nmore = 1", MINE),
    subclass("upstream still reads it", OLD, NEW + "\ndef old(kind): return kind.graphs", MINE),
    subclass("the plugin reads it", OLD, NEW, f"{MINE}\n    def run(self): return self.graphs"),
    subclass("nothing read it on the base", "class Base:\n    graphs = False", NEW, MINE),
    subclass("it is only declared", OLD, NEW, "class Mine(Base):\n    graphs: bool"),
]
