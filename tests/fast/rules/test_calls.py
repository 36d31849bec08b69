from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, WIDER = "def f(a): ...", "def f(a, b): ..."
CALL = "import vllm.m\ndef new(*args, **kwargs):\n    vllm.m.f(1)  # here"
QUIET = CALL.removesuffix("  # here")


def calling(call):
    return f"from vllm.m import *\ndef new(*args, **kwargs):\n    {call}"


CASES = [
    *(
        Upgrade(name, F, WIDER, calling(f"try: {first}\n    except {error}: f(1){mark}"), verdict)
        for name, first, error, mark, verdict in [
            ("the new call is tried first", "f(1, 2)", "TypeError", "", "ok"),
            ("that does not fit either", "f(1, 2, 3)", "TypeError", "  # here", "signature"),
            ("another error leads to the old", "f(1, 2)", "KeyError", "  # here", "signature"),
        ]
    ),
    Upgrade(
        "a new required argument",
        F,
        WIDER,
        CALL,
        "signature",
        finding={
            "contact": "call",
            "change": "vllm.m:f gained `b`",
            "detail": "missing a required argument: 'b' (upstream takes (a, b))",
            "on_base": False,
        },
    ),
    Upgrade("a new optional argument", F, "def f(a, b=0): ...", QUIET, "ok"),
    Upgrade("it never fitted", WIDER, WIDER, QUIET, "signature", finding={"on_base": True}),
    Upgrade("the rest is unpacked", F, WIDER, calling("f(1, *args)"), "ok"),
    Upgrade(
        "a keyword that was dropped",
        "def f(a, c=0): ...",
        F,
        calling("f(1, c=2, **kwargs)  # here"),
        "signature",
        finding={"change": "vllm.m:f lost `c`"},
    ),
    Upgrade(
        "a default that was dropped",
        "def f(a, b=0): ...",
        WIDER,
        CALL,
        "signature",
        finding={"change": "vllm.m:f now requires `b`"},
    ),
    Upgrade(
        "a constructor",
        "class f:\n def __init__(self, a): ...",
        "class f:\n def __init__(self, a, b): ...",
        CALL,
        "signature",
        finding={"change": "vllm.m:f.__init__ gained `b`"},
    ),
    Upgrade(
        "a dataclass",
        "@dataclass\nclass f:\n a: int",
        "@dataclass\nclass f:\n a: int\n b: int",
        CALL,
        "signature",
    ),
    Upgrade(
        "a classmethod",
        "class C:\n @classmethod\n def f(cls, a): ...",
        "class C:\n @classmethod\n def f(cls, a, b): ...",
        calling("C.f(1)  # here"),
        "signature",
    ),
    Upgrade(
        "a method that is given self",
        "class C:\n def f(self, a): ...",
        "class C:\n def f(self, a, b=0): ...",
        calling("C.f(args[0], 1)"),
        "ok",
    ),
    Upgrade("a decorator that supplies it", f"@inject\n{WIDER}", f"@inject\n{WIDER}", QUIET, "ok"),
    Upgrade("one definition takes it", F, f"if CUDA:\n {WIDER}\nelse:\n {F}", QUIET, "ok"),
    Upgrade(
        "the error is caught",
        F,
        WIDER,
        calling("try: f(1)\n    except TypeError: pass"),
        "ok",
    ),
    Upgrade(
        "the signature is tested",
        F,
        WIDER,
        "import inspect\n" + calling("f(1, 2) if 'b' in inspect.signature(f).parameters else f(1)"),
        "ok",
    ),
    Upgrade(
        "it never fitted, under harmless decorators",
        *[f"@cache\n{WIDER}"] * 2,
        QUIET,
        "signature",
        finding={"on_base": True},
    ),
    Upgrade(
        "no definition takes it",
        F,
        f"if CUDA:\n {WIDER}\nelse:\n def f(a, c): ...",
        CALL,
        "signature",
        finding={"detail": "'b' (upstream takes (a, b))"},
    ),
    Upgrade(
        "a variable that the release decides",
        f"{F}\ndef g(a): ...",
        f"{WIDER}\ndef g(a): ...",
        "import vllm\n" + calling("(f if vllm.__version__ > '0.1.9' else g)(1)  # here"),
        "signature",
    ),
    Upgrade(
        "a variable that may hold either of two",
        f"{F}\ndef g(a, b): ...",
        f"{F}\ndef g(a, b): ...",
        calling("chosen = f if args else g\n    chosen(1) if args else chosen(1, 2)"),
        "ok",
    ),
    *(
        Upgrade(code, F, WIDER, "import functools\n" + calling(code), verdict)
        for code, verdict in [
            ("@f  # here\n    def inner(): ...", "signature"),
            ("args[0].submit(f, 1)  # here", "signature"),
            ("args[0].submit(f, 1, 2)", "ok"),
            ("functools.partial(f, 1)", "ok"),
        ]
    ),
    Upgrade(
        "a partial gives a keyword that was dropped",
        "def f(a, c=0): ...",
        F,
        "import functools\n" + calling("functools.partial(f, c=1)  # here"),
        "signature",
    ),
]
