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
    subclass(
        "it comes last of many, in a family",
        "class Root:\n    graphs = idle = kept = False\n"
        "class Base(Root):\n    graphs = False\ndef build(kind): return kind.graphs, kind.kept",
        "class Root: ...\nclass Base(Root): ...\ndef build(kind): return kind.kept",
        "class Own: ...\nclass Mine(Base, Own):\n    mine = 1\n    idle = 1\n    kept = 1\n"
        "    graphs = True  # here",
        "missing",
        target="vllm.m.Root.graphs",
    ),
    subclass(
        "it was renamed, and the plugin reads it too",
        OLD,
        OLD.replace("graphs", "_graphs"),
        f"{MINE}  # here\n    def run(self): return self.graphs",
        "missing",
    ),
    subclass(
        "the plugin reads it, and sets both",
        OLD,
        OLD.replace("graphs", "_graphs"),
        f"{MINE}\n    _graphs = True\n    def run(self): return self.graphs",
    ),
]
