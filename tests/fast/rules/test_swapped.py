import shutil

from subclassing import patch, subclass
from upgrades import Upgrade, run_both, test_check_and_scan_agree  # noqa: F401

UPSTREAM = """
class Manager:
    def add(self, a{1}): ...
    {0}
class Runner:
    def __init__(self):
        self.manager = Manager()
    def run(self):
        {2}
shared = Manager()
"""
RANK = "def rank(self): ..."
OLD = UPSTREAM.format("", "", "self.manager.add(1)")
NEW = UPSTREAM.format(RANK, "", "self.manager.rank()")
WIDER = UPSTREAM.format("", ", b=0", "self.manager.add(1, 2)")
OWN = "class Own:\n    def add(self, a): ...\n"
HOLDER = "class Mine(Runner):\n    def __init__(self):\n        self.manager = Own()"
MID = "class Mid(Runner): ...\n"
FAMILY = "class Root:\n    {}\n" + UPSTREAM.replace("Manager:", "Manager(Root):").format(
    "{}", "", "{}"
)


def swap(name, after, code=OWN, verdict="body", before=OLD, **finding):
    return patch(name, before, after, code.replace("Own", "new"), verdict, "Manager", **finding)


HOOK = "class Backend:\n    def get_manager_cls(self): ...\n"


def returning(name, more=""):
    hook = f"class Mine(Backend):\n    def get_manager_cls(self): return {name}"
    return f"{OWN.replace('Own', name)}    {more}\n{hook}"


CASES = [
    *(
        patch(name, OLD, NEW, OWN + code, verdict, "Runner.__init__")
        for name, code, verdict in [
            (
                "a patch keeps an object",
                "def new(self):\n    self.manager = Own()  # here",
                "missing",
            ),
            (
                "another function of its file does",
                "def new(self): self.manager = Manager()\ndef other(self): self.manager = Own()",
                "ok",
            ),
        ]
    ),
    swap(
        "a swapped class lacks a new method",
        NEW,
        verdict="missing",
        contact="patch",
        kind="crash",
        change="vllm.m:Manager.rank is now called",
        detail="new lacks rank, which vLLM now calls at vllm/m.py:9",
        next_step="Add new.rank.",
    ),
    swap(
        "an old method is now called",
        NEW,
        verdict="missing",
        before=NEW.replace("rank()", "add(1)"),
    ),
    swap("nothing calls the new method", UPSTREAM.format(RANK, "", "pass")),
    swap("only its own class calls it", UPSTREAM.format("def rank(self): self.rank()", "", "pass")),
    swap(
        "it was called on the base",
        NEW + "def f(m: Manager): m.rank(**m.x)",
        verdict="ok",
        before=NEW,
    ),
    swap("it has the method", NEW, OWN + "    " + RANK),
    swap("its objects have it", NEW, OWN + "    def __init__(self): self.rank = print"),
    swap("it hands everything on", NEW, OWN + "    def __getattr__(self, name): ..."),
    swap("it inherits the method", NEW, OWN.replace("Own", "Own(Manager)")),
    subclass(
        "a subclass holds an object that lacks it",
        OLD,
        NEW,
        OWN + HOLDER + "  # here",
        "missing",
        contact="override",
        change="vllm.m:Runner.run now calls `manager.rank`",
        detail="Own lacks rank, which vLLM now calls at vllm/m.py:9",
    ),
    subclass(
        "that object cannot take the call",
        OLD,
        WIDER,
        OWN + HOLDER + "  # here",
        "signature",
        detail="Own.add cannot take the call at vllm/m.py:9: too many positional arguments",
        next_step="Give Own.add upstream's parameters.",
    ),
    subclass(
        "its class is an attribute",
        OLD,
        NEW,
        OWN + HOLDER.replace("Own()", "self.kind()") + "  # here\n    kind = Own",
        "missing",
    ),
    subclass("the caller is overridden", OLD, NEW, OWN + HOLDER + "\n    def run(self): ..."),
    subclass("it lacked it on the base", NEW, NEW.replace("rank()", "rank(); pass"), OWN + HOLDER),
    subclass(
        "the caller asks what it holds",
        OLD,
        UPSTREAM.format(RANK, "", "if isinstance(self.manager, Manager): self.manager.rank()"),
        OWN + HOLDER,
    ),
    subclass(
        "a guard keeps the object for the base",
        OLD,
        NEW,
        OWN
        + HOLDER.replace(
            "self.manager", "if vllm.__version__ == '0.1.0':\n            self.manager"
        ),
    ),
    swap(
        "among methods that are not called from outside",
        FAMILY.format(
            RANK,
            "def __len__(self): ...\n    def clear(self): ...\n    def rank(self): self.rank()",
            "self.manager.rank()",
        ),
        verdict="missing",
        change="vllm.m:Root.rank is now called",
    ),
    swap(
        "a special method", UPSTREAM.format("def __len__(self): ...", "", "self.manager.__len__()")
    ),
    swap(
        "its own class calls it on another object",
        UPSTREAM.format("def rank(self, other: 'Manager'): other.rank(self)", "", "pass"),
    ),
    swap(
        "the call is older than the method",
        NEW,
        verdict="missing",
        before=UPSTREAM.format("", "", "self.manager.rank()"),
    ),
    Upgrade(
        "the swap is written for the new release",
        *(OLD, NEW, OWN.replace("Own", "new"), "missing", "vllm.m:Manager"),
        assignment="if vllm.__version__ > '0.1.9': vllm.m.Manager = new",
        scanned="body",
    ),
    Upgrade(
        "on the base it is swapped for something else",
        *(OLD, NEW, OWN.replace("Own", "new"), "missing", "vllm.m:Manager"),
        assignment="vllm.m.Manager = new if vllm.__version__ > '0.1.9' else lambda: new()",
        scanned="body",
    ),
    subclass(
        "below a base of the plugin's, after an object that only the new release gets",
        OLD,
        NEW,
        OWN + MID + "class Mine(Mid):\n    def __init__(self):\n"
        "        if vllm.__version__ > '0.1.9':\n            self.extra = Own()\n"
        "        self.manager = Own()  # here",
        "missing",
    ),
    subclass(
        "that call has only moved", NEW, "\n" + NEW.replace("rank()", "rank(); pass"), OWN + HOLDER
    ),
    subclass(
        "it refused another call on the base",
        WIDER,
        WIDER.replace("add(1, 2)", "add(1, b=2)"),
        OWN + HOLDER + "  # here",
        "signature",
        detail="'b'",
    ),
    subclass(
        "a hook returns a look-alike that lacks it",
        OLD + HOOK,
        NEW + HOOK,
        returning("OwnManager"),
        "missing",
        detail="OwnManager lacks rank",
    ),
    subclass(
        "the look-alike cannot take the call",
        OLD + HOOK,
        WIDER + HOOK,
        returning("OwnManager"),
        "signature",
    ),
    subclass("the look-alike has it", OLD + HOOK, NEW + HOOK, returning("OwnManager", RANK)),
    subclass("the returned class is named after nothing", OLD + HOOK, NEW + HOOK, returning("Own")),
]


def test_a_shared_object_lacks_a_new_method():
    """A pack cannot declare this, so only `scan` sees it."""
    code = OWN + "Mine = vllm.m.shared = Own()"
    _, scan = run_both(subclass("shared", OLD, NEW, code))
    [finding] = [finding for finding in scan.findings if finding["fails"]]
    assert (finding["target"], finding["rule"]) == ("vllm.m.shared", "swapped")
    assert finding["detail"] == "Own lacks rank, which vLLM now calls at vllm/m.py:9"


def test_a_caller_that_the_running_subclass_overrides_is_no_caller():
    before = "def f(a): ...\nclass Worker:\n    def work(self): f(1)"
    after = "def f(a, b=0): ...\nclass Worker:\n    def work(self): f(1, 2)"
    code = "def new(a): ...\nclass Mine(Worker):\n    def work(self): {}\nNAME = {!r}"
    for body, name, fails in [
        ("f(1)", "PLUGIN.new.Mine", False),
        ("super().work()", "PLUGIN.new.Mine", True),
        ("f(1)", "", True),
    ]:
        case = patch("replaced", before, after, code.format(body, name), "body", "f")
        check, scan = run_both(case)
        assert (check.code, scan.code) == (fails, fails)
        shutil.rmtree("plugin")
