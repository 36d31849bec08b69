from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

G, GONE = "def g(a): ...", ""
MOVED = {"m": "", "n": G}
NEW = "def new(*args, **kwargs):\n    "

CASES = [
    Upgrade(
        "it shares its line with another statement",
        "g = 1",
        "",
        "def new(*args, **kwargs):\n    global g; from vllm.m import g  # here",
        "missing",
    ),
    Upgrade(
        "a module that never imported is now loaded",
        "",
        "x = 1",
        "import vllm\ndef new(*args, **kwargs):\n"
        "    if vllm.__version__ != '0.1.0':\n        from . import later  # here",
        "missing",
        files={
            "later": "from . import deep",
            "deep": "from vllm.m import g",
            "spare": "from . import deep",
        },
    ),
    Upgrade(
        "a name is gone",
        G,
        GONE,
        "from vllm.m import g  # here\n" + NEW + "...",
        "missing",
        kinds=["crash"],
        finding={
            "contact": "import",
            "verdict": "import",
            "detail": "this file no longer imports: vllm.m has no 'g'",
            "next_step": "Drop or guard",
            "change": "vllm.m:g is gone",
            "moved_to": None,
            "on_base": False,
        },
    ),
    Upgrade(
        "it moved, and is imported in a function",
        G,
        MOVED,
        NEW + "from vllm.m import g  # here",
        "missing",
        finding={
            "detail": "this function fails when called: vllm.m has no 'g'; probably moved to",
            "next_step": "Import vllm.n:g",
            "change": "vllm.m:g moved to vllm.n:g",
        },
    ),
    Upgrade(
        "it was renamed",
        "def _total(a): return sum(item.size for item in a)",
        "def total(a): return sum(item.size for item in a)",
        NEW + "from vllm.m import _total  # here",
        "missing",
        finding={"detail": "probably renamed to", "change": "_total was renamed to vllm.m:total"},
    ),
    Upgrade(
        "its module moved",
        {"m": "", "old.tools": G},
        {"m": "", "new.tools": G},
        NEW + "from vllm.old.tools import g  # here",
        "missing",
        finding={"change": "vllm.old.tools moved to vllm.new.tools"},
    ),
    Upgrade(
        "its module is gone",
        {"m": "", "tools": G},
        "",
        NEW + "from vllm.tools import g  # here",
        "missing",
        finding={"change": "vllm.tools is gone"},
    ),
    Upgrade(
        "in a method that is defined under a test",
        G,
        GONE,
        "import os\nclass Mine:\n    if os.environ:\n        def run(self):\n"
        "            from vllm.m import g  # here\n" + NEW + "return Mine()",
        "missing",
    ),
    Upgrade("it is still there", G, G, NEW + "from vllm.m import g", "ok", kinds=[]),
    Upgrade("it may be there", G, f"if CUDA:\n {G}", NEW + "from vllm.m import g", "ok"),
    Upgrade(
        "it never was there",
        GONE,
        GONE,
        NEW + "from vllm.m import g",
        "missing",
        finding={"on_base": True, "fails": False},
    ),
    Upgrade(
        "the error is caught",
        G,
        GONE,
        NEW + "try: from vllm.m import g\n    except ImportError: pass",
        "ok",
        kinds=[],
    ),
    Upgrade(
        "the error is raised again",
        G,
        GONE,
        NEW + "try: from vllm.m import g\n    except ImportError: raise RuntimeError",
        "missing",
    ),
    Upgrade(
        "the plugin puts it back",
        G,
        GONE,
        "import vllm.m\nif not hasattr(vllm.m, 'g'):\n    vllm.m.g = lambda a: a\n"
        + NEW
        + "from vllm.m import g",
        "ok",
        kinds=[],
    ),
    Upgrade(
        "the plugin puts its module back",
        {"m": "", "tools": G},
        MOVED,
        "import sys\ntry:\n    import vllm.tools\nexcept ImportError:\n"
        "    from vllm import n\n    sys.modules['vllm.tools'] = n\n"
        + NEW
        + "from vllm.tools import g",
        "ok",
    ),
    Upgrade(
        "a call at import time",
        G,
        GONE,
        "def load():\n    from vllm.m import g  # here\nload()\n" + NEW + "...",
        "missing",
        finding={"detail": "this file no longer imports"},
    ),
    Upgrade(
        "a re-exported name is reported where it was defined",
        {"m": "from vllm.n import g", "n": G},
        {"m": "", "n": ""},
        NEW + "from vllm.m import g  # here",
        "missing",
        finding={"change": "vllm.n:g is gone"},
    ),
    Upgrade(
        "a move does not hide what else changed",
        "class C:\n size: int\n limit = 1\n def __init__(self, a): ...\n def run(self, a): ...\n"
        " def step(self): self.run(1)",
        {
            "m": "",
            "n": "class C:\n def __init__(self, a, b): ...\n def run(self, a, b): ...\n"
            " def step(self): self.run(1, 2)",
        },
        """
        from vllm.m import C as Base  # here
        class Mine(Base):
            def run(self, a): ...  # here
        def new(base: Base = None, *args, **kwargs):
            print(base.size, Mine)  # here
            print(Base.limit)  # here
            Base(1)  # here
        """,
        "missing",
    ),
    Upgrade(
        "the class hands every name on, by its metaclass",
        "class C:\n limit = 1",
        "class Meta(type):\n def __getattribute__(cls, name): ...\nclass C(metaclass=Meta): ...",
        "from vllm.m import C\n" + NEW + "return C.limit",
        "ok",
    ),
]
