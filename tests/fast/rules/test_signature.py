from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, WIDER = "def f(a): ...", "def f(a, b=0): ..."
NEW, USER = "def new(a): ...", "from vllm.m import f\ndef step():\n    "
POOL = "class C:\n def __init__(self, a{0}): ...\n {1}\n def run(self, a{0}): ...\n"
ANY = "def f(*args, **kwargs): ..."


def function(name, call, verdict, code=NEW, after=WIDER, **more):
    releases = {"m": F, "user": USER + "f(1)"}, {"m": after, "user": USER + call}
    return Upgrade(name, *releases, code, verdict, "vllm.m:f", **more)


def in_class(name, call, code, verdict, target="vllm.m:C", decorator="", **more):
    before, after = POOL.format("", decorator), POOL.format(", b=0", decorator)
    return Upgrade(name, before, f"{after}def step(c: C):\n {call}", code, verdict, target, **more)


OP = """
class CustomOp:
    def forward(self, *args, **kwargs): ...
    def forward_oot(self, *args, **kwargs): ...
class Op(CustomOp):
    def apply(self): return self.forward({})
"""


KLASS = "class C:\n    def run(self, a{}): ...\ndef use(c: C): c.run(1{})"
VARIANTS = """
import vllm
class new:
    if vllm.__version__ == '0.1.0':
        def run(self, a): ...
    else:
        def run(self, a{}): ...
"""

CASES = [
    *(
        Upgrade(name, KLASS.format("", ""), KLASS.format(", b=0", ", 2"), code, verdict, "vllm.m:C")
        for name, code, verdict in [
            ("a method has a variant for each release", VARIANTS.format(", b"), "body"),
            ("the variant for this release does not fit", VARIANTS.format(""), "signature"),
        ]
    ),
    function(
        "upstream passes a new argument",
        "f(1, b=2)",
        "signature",
        finding={
            "detail": "the call at vllm/user.py:3: got an unexpected keyword argument 'b'",
            "change": "vllm.m:f gained `b`",
            "contact": "patch",
            "on_base": False,
        },
    ),
    function("nothing passes it", "f(1)", "body", kinds=["changed", "stale"]),
    function("the replacement takes anything", "f(1, 2)", "body", "def new(*a, **k): ..."),
    function("it is required, and no call is found", "...", "signature", after="def f(a, b): ..."),
    function("it is required, and unpacked", "f(*x)", "signature", after="def f(a, b): ..."),
    function("it may be unpacked", "f(1, **x)", "body"),
    function("it is only renamed", "f(1)", "body", after="def f(z): ..."),
    function(
        "an argument would land in another parameter",
        "f(1, 2)",
        "signature",
        "def new(a, c=0): ...",
        "def f(b, a): ...",
        finding={"detail": "would land in 'a'"},
    ),
    function(
        "a decorator's wrapper hands its arguments on",
        "f(1, 2)",
        "signature",
        "def logged(g):\n    def call(*args, **kwargs):\n        return g(*args, **kwargs)\n"
        "    return call\n@logged\ndef new(a): ...",
    ),
    function(
        "a wrapper that takes the new one out first",
        "f(1, b=2)",
        "body",
        "def g(a): ...\ndef new(*args, **kwargs):\n    kwargs.pop('b')\n"
        "    return g(*args, **kwargs)",
    ),
    function(
        "an object that can be called",
        "f(1, 2)",
        "signature",
        "class New:\n    def __call__(self, a): ...\nnew = New()",
    ),
    function(
        "one of two replacements fits",
        "f(1, 2)",
        "body",
        "import os\nif os.environ:\n    def new(a): ...\nelse:\n    def new(a, b=0): ...",
    ),
    function(
        "through sys.modules",
        "f(1, 2)",
        "signature",
        assignment="import sys\nsys.modules.get('vllm.m').f = new",
    ),
    function(
        "through a helper that is called often",
        "f(1, 2)",
        "signature",
        assignment="import sys\ndef put(where, name):\n"
        "    if where: setattr(sys.modules['vl' + where], name, new)\n"
        + "".join(f"put('', 'n{n}')\n" for n in range(20))
        + "put('lm.m', 'f')",
    ),
    function(
        "the plugin replaces the only caller too",
        "f(1, 2)",
        "signature",
        assignment="import vllm.user\nvllm.m.f = new\nvllm.user.step = lambda: new(1)",
        scanned="body",
    ),
    function(
        "the plugin only wraps that caller",
        "f(1, 2)",
        "signature",
        assignment="import vllm.user\nvllm.m.f = new\nold = vllm.user.step\n"
        "vllm.user.step = lambda: old()",
    ),
    Upgrade(
        "it never fitted",
        F,
        F,
        "def new(): ...",
        "signature",
        "vllm.m:f",
        kinds=["misfit"],
        finding={"on_base": True},
    ),
    Upgrade(
        "one call never fitted, and another is new",
        "def f(a, b=0): ...\ndef g(): f(1, b=2)",
        "def f(a, b=0, c=0): ...\ndef g(): f(1, b=2)\ndef h(): f(1, c=2)",
        NEW,
        "signature",
        "vllm.m:f",
        kinds=["crash"],
        finding={"detail": "'c'", "on_base": False},
    ),
    Upgrade(
        "only the importing module's calls reach a patch on its copy",
        {"m": F, "user": USER + "f(1)", "other": USER + "f(1)"},
        {"m": WIDER, "user": USER + "f(1)", "other": USER + "f(1, 2)"},
        NEW,
        "body",
        "vllm.user:f",
    ),
    Upgrade(
        "every call may reach a patch on a package's export",
        {"m": F, "api.__init__": "from vllm.m import f"},
        {"m": WIDER, "api.__init__": "from vllm.m import f", "other": USER + "f(1, 2)"},
        NEW,
        "signature",
        "vllm.api:f",
    ),
    Upgrade("a placeholder says nothing", ANY, ANY, NEW, "ok", "vllm.m:f", kinds=[]),
    Upgrade("until it is called", ANY, f"{ANY}\nf(1, 2)", NEW, "signature", "vllm.m:f"),
    Upgrade(
        "a call may unpack what it lacks",
        {"m": WIDER, "user": USER + "f(1)"},
        {"m": WIDER, "user": USER + "f(1, **more)"},
        NEW,
        "unknown",
        "vllm.m:f",
        finding={"detail": "lacks b, which the call at vllm/user.py:3 may unpack"},
    ),
    Upgrade(
        "what is not known fits while upstream stays as it is",
        *(F, F, "import lib\nnew = lib.make()", "unknown", "vllm.m:f"),
        scanned="ok",
    ),
    in_class("a method", "c.run(1, 2)", "def new(self, a): ...", "signature", "vllm.m:C.run"),
    in_class(
        "it fits",
        "c.run(1, 2)",
        "def new(self, a, b=0): ...",
        "body",
        "vllm.m:C.run",
    ),
    in_class(
        "it lacks self",
        "...",
        "def new(): ...",
        "signature",
        "vllm.m:C.run",
        finding={"on_base": True, "detail": "no parameter for self"},
    ),
    in_class("a static method", "...", "new = staticmethod(lambda a: 0)", "body", "vllm.m:C.run"),
    in_class("a class method", "...", "new = classmethod(lambda c, a: 0)", "body", "vllm.m:C.run"),
    in_class("a property", "...", "def new(): ...", "body", "vllm.m:C.run", "@property"),
    in_class(
        "a plain function for a class method gets no cls",
        *("C.run(1)", NEW, "signature", "vllm.m:C.run", "@classmethod"),
        scanned="body",
    ),
    in_class(
        "a swapped class inherits the method from a mixin",
        "c.run(1, b=2)",
        "class Mixin:\n    def run(self, a): ...\n"
        "class new(Mixin):\n    def __init__(self, *args): ...",
        "signature",
        finding={"detail": "run: the replacement cannot", "change": "vllm.m:C.run gained `b`"},
    ),
    in_class(
        "a swapped class is made through a variable",
        "c_cls = pick()\n c_cls(1, b=2)",
        "class new:\n    def __init__(self, a): ...\n    def run(self, *args): ...",
        "signature",
        finding={"change": "vllm.m:C.__init__ gained `b`"},
    ),
    in_class("a function takes a class's place", "C(1, 2)", NEW, "refused", scanned="signature"),
    in_class(
        "a class method that lacks the new argument",
        "c.run(1, 2)",
        "new = classmethod(lambda c, a: 0)",
        "signature",
        "vllm.m:C.run",
        "@staticmethod",
    ),
    Upgrade(
        "a swapped class's method gets self, though upstream's is static",
        "class C:\n @staticmethod\n def run(a): ...\ndef step(c: C): c.run(1)",
        "class C:\n @staticmethod\n def run(a): return a\ndef step(c: C): c.run(1)",
        "class new:\n    def run(self, a): ...",
        "body",
        "vllm.m:C",
    ),
    Upgrade(
        "the constructor that a dataclass generates",
        "from dataclasses import dataclass\n@dataclass\nclass C:\n a: int\nC(1)",
        "from dataclasses import dataclass\n@dataclass\nclass C:\n a: int\n b: int = 0\nC(1, 2)",
        "class new:\n def __init__(self, a): ...",
        "signature",
        "vllm.m:C",
    ),
    Upgrade(
        "a function on a shared object gets no self",
        *[f"class C:\n def run(self, a): return {n}\nshared = C()" for n in (1, 2)],
        "def new(self, a): ...",
        "body",
        "vllm.m:C.run",
        assignment="vllm.m.shared.run = lambda a: a",
        kinds=["changed"],
    ),
    Upgrade(
        "a placeholder on some machines",
        F,
        f"if X:\n {ANY}\nelse:\n def f(a, b): ...",
        NEW,
        "signature",
        "vllm.m:f",
    ),
    Upgrade(
        "wrapt passes on whatever upstream takes",
        *(F, WIDER, "def new(*args): ...", "body", "vllm.m:f"),
        assignment="import lib, wrapt\nwrapt.wrap_function_wrapper('vllm.m', 'f', lib.make())",
        kinds=["changed"],
    ),
    Upgrade(
        "an op calls its own forward, which leads to the patched forward_oot",
        *(OP.format(call) for call in ("x=1", "x=1, ids=2")),
        "def new(self, x): ...",
        "signature",
        "vllm.m:Op.forward_oot",
    ),
]
