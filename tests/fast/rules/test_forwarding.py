from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, NARROWER = "def f(a, b=0): ...", "def f(a): ..."
WRAP = """def new(original):
    def call(*args, **kwargs):
        return original({})
    return call"""
METHOD = "class C:\n {}\n def f(self, a{}): ..."


def wrapping(name, call, verdict, before=F, after=NARROWER, target="vllm.m:f", **more):
    return Upgrade(name, before, after, WRAP.format(call), verdict, target, "wrap", **more)


CASES = [
    wrapping(
        "a keyword is gone",
        "*args, b=1)  # here\n        (",
        "signature",
        kinds=["crash"],
        finding={
            "contact": "call",
            "detail": "upstream takes (a), so the call to the original fails: got an unexpected",
            "change": "vllm.m:f lost `b`",
            "on_base": False,
        },
    ),
    wrapping("all is handed on", "*args, **kwargs", "body"),
    wrapping("it never fitted", "1, 2", "signature", NARROWER, finding={"on_base": True}),
    wrapping("one definition takes it", "1, 2", "body", after=f"if X:\n {F}\nelse:\n {NARROWER}"),
    wrapping(
        "a method is given self",
        "args[0], 1",
        "body",
        *(METHOD.format("", ", b=0"), METHOD.format("", ""), "vllm.m:C.f"),
    ),
    wrapping(
        "a constructor is not",
        "1",
        "refused",
        *("class f:\n def __init__(self, a, b=0): ...", "class f:\n def __init__(self, a): ..."),
        scanned="body",
    ),
    Upgrade(
        "a class method that is read from its class is bound",
        *(METHOD.format("@classmethod", ", b=0"), METHOD.format("@classmethod", "")),
        "from vllm.m import C\nold = C.f\nnew = classmethod(lambda cls, *a: old(1, 2))  # here",
        "signature",
        "vllm.m:C.f",
        assignment="vllm.m.C.f = new",
    ),
    Upgrade(
        "the original is kept on the class",
        *(METHOD.format("", ", b=0"), METHOD.format("", "")),
        "from vllm.m import C\nC._original_f = C.f\n"
        "def new(self, *args):\n    return self._original_f(1, 2)  # here",
        "signature",
        "vllm.m:C.f",
    ),
    wrapping(
        "no definition takes it",
        "1, 2",
        "signature",
        after=f"if X:\n {NARROWER}\nelse:\n def f(x, y, z): ...",
        finding={"detail": "upstream takes (a), so the call to the original fails: too many"},
    ),
]
