from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

G = "def g(a): ..."
NEW = "import vllm.m\ndef new(*args, **kwargs):\n    "
ENVS = "table = {}\ndef __getattr__(name):\n if name in table: return table[name]()\n raise E"
CONFIG = "class Config:\n def index(self): ..."

STATUS = """
import enum
class Status(enum.Enum):
    {} = enum.auto()
    DONE = enum.auto()
def park(request):
    request.status = Status.{}
"""

#: Wherever Python evaluates it. A line that is marked holds the read.
PLACES = [
    "try: args[0]()\nexcept (KeyError, G): pass  # here",
    "raise KeyError from G  # here",
    "assert args, G  # here",
    "def inner(a: G): ...  # here\npass",
    "def inner(a) -> list[G]: ...  # here",
    "def inner(a=G): ...  # here\npass",
    "def inner(*, a=G): ...  # here",
    "return lambda a=G: a  # here",
    "class Inner:\n    a: G  # here",
    "class Inner(**G): ...  # here",
    "return args[::G]  # here",
    "return ~G  # here",
    "return f'{G!r}'  # here",
    "return f'{args:{G}}'  # here",
    "del (args[G], kwargs)  # here",
    "match args:\n    case G: pass  # here",
    "match args:\n    case [G(a=1)]: pass  # here",
    "match args:\n    case {G: _}: pass  # here",
    "match args:\n    case 1 if G: pass  # here",
]
NOT_EVALUATED = [
    "a: G = 1",
    "def inner(a: 'G'): ...",
    "if hasattr(vllm.m, 'g'):\n    def inner(a=G): ...",
    "assert not hasattr(vllm.m, 'g'), G",
]


def reading(code, verdict, top=""):
    body = code.replace("G", "vllm.m.g").replace("\n", "\n    ")
    return Upgrade(top + code, G, "", top + NEW + body, verdict)


CASES = [
    *(reading(code, "missing") for code in PLACES),
    *(reading(code, "ok") for code in NOT_EVALUATED),
    reading("def inner(a: G): ...", "ok", top="from __future__ import annotations\n"),
    Upgrade(
        "a star brought it",
        G,
        "",
        "from vllm.m import *\ndef new(*args, **kwargs):\n    return g  # here",
        "missing",
        finding={"detail": "NameError"},
    ),
    Upgrade(
        "a module's name",
        G,
        "",
        NEW + "return vllm.m.g(1)  # here",
        "missing",
        kinds=["crash"],
        finding={"contact": "attribute", "detail": "AttributeError", "next_step": "successor"},
    ),
    Upgrade(
        "it moved",
        G,
        {"m": "", "n": G},
        NEW + "return vllm.m.g  # here",
        "missing",
        finding={"next_step": "Use vllm.n:g", "moved_to": "vllm.n:g", "on_base": False},
    ),
    Upgrade(
        "an enum's member",
        "import enum\nclass E(enum.Enum):\n A = 1\n B = 2",
        "import enum\nclass E(enum.Enum):\n A = 1",
        NEW + "return vllm.m.E.B.value  # here",
        "missing",
        kinds=["crash"],
    ),
    Upgrade(
        "the owner is gone, and is reported alone",
        "class C:\n x = 1",
        "",
        NEW + "return vllm.m.C.x  # here",
        "missing",
        kinds=["crash"],
        finding={"target": "vllm.m.C"},
    ),
    Upgrade(
        "a setting that a table serves",
        ENVS.replace("{}", "{'OLD': int}"),
        ENVS.replace("{}", "{'NEW': int}"),
        NEW + "return vllm.m.OLD  # here",
        "missing",
    ),
    Upgrade(
        "a setting that the plugin adds to that table",
        ENVS.replace("{}", "{'OLD': int}"),
        ENVS.replace("{}", "{'NEW': int}"),
        "import vllm.m\nvllm.m.table['MINE'] = int\n" + NEW + "return vllm.m.MINE",
        "ok",
        scanned="body",
    ),
    Upgrade(
        "what the plugin saved there",
        G,
        G,
        "import vllm.m\nvllm.m._original_g = vllm.m.g\n" + NEW + "return vllm.m._original_g",
        "ok",
        kinds=[],
    ),
    Upgrade("from a compiled module", *["from vllm.fast import g"] * 2, NEW + "vllm.m.g", "ok"),
    Upgrade("never there", "", "", NEW + "vllm.m.g", "missing", finding={"on_base": True}),
    Upgrade("getattr with a default", G, "", NEW + "getattr(vllm.m, 'g', None)", "ok"),
    Upgrade("getattr without one", G, "", NEW + "getattr(vllm.m, 'g')  # here", "missing"),
    Upgrade("hasattr", G, "", NEW + "if hasattr(vllm.m, 'g'): vllm.m.g(1)", "ok"),
    Upgrade("caught", G, "", NEW + "try: vllm.m.g\n    except AttributeError: pass", "ok"),
    Upgrade(
        "after a test of an object for what is new",
        G,
        CONFIG,
        NEW + "if hasattr(args[0], 'index'):\n        return 1\n    return vllm.m.g(1)",
        "ok",
    ),
    Upgrade(
        "under a test of an object for what went with it",
        f"{G}\n{CONFIG}",
        "",
        NEW + "if kwargs and hasattr(args[0], 'index'):\n        return vllm.m.g(1)",
        "ok",
    ),
    Upgrade(
        "in the other arm of a negated test",
        f"{G}\n{CONFIG}",
        "",
        NEW + "if not hasattr(args[0], 'index') or kwargs:\n        pass\n    else: vllm.m.g(1)",
        "ok",
    ),
    Upgrade(
        "a test that another can overrule",
        f"{G}\n{CONFIG}",
        "",
        NEW + "if kwargs or hasattr(args[0], 'index'):\n        vllm.m.g(1)  # here",
        "missing",
    ),
    Upgrade(
        "a test of an object for what has not changed",
        f"{G}\n{CONFIG}",
        CONFIG,
        NEW + "if hasattr(args[0], 'index'):\n        return 1\n    return vllm.m.g(1)  # here",
        "missing",
    ),
    Upgrade(
        "it is far down in a long statement",
        "LIMIT = 1",
        "",
        "import vllm.m\ndef new(*args, **kwargs):\n"
        "    if (args\n        and vllm.m.LIMIT):  # here\n        pass",
        "missing",
    ),
    *(
        Upgrade(
            f"a member of an enum has another name, and upstream's own use {name}",
            STATUS.format("ON_FSM", "ON_FSM"),
            STATUS.format("WAITS_FOR_ITS_GRAMMAR", used),
            "from vllm.m import Status\ndef new(*args, **kwargs):\n    Status.ON_FSM  # here",
            "missing",
            finding={"moved_to": moved},
        )
        for name, used, moved in [
            ("follows", "WAITS_FOR_ITS_GRAMMAR", "vllm.m:Status.WAITS_FOR_ITS_GRAMMAR"),
            ("does not", "DONE", None),
        ]
    ),
]
