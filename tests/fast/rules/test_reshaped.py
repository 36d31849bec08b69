from subclassing import patch, subclass
from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

METHOD, PROPERTY, ASYNC = "def", "@property\n    def", "async def"


def base(kind, use="self.size"):
    return f"class Base:\n    {kind} size(self): return 1\n    def run(self): {use}"


def mine(kind):
    return f"class Mine(Base):\n    {kind} size(self): return 2"


def override(old, new, own, verdict="ok", **finding):
    code = mine(own) + "  # here" * (verdict != "ok")
    return subclass(f"{old} to {new}, under {own}", base(old), base(new), code, verdict, **finding)


CASES = [
    patch(
        "a class is swapped in, and an attribute of its objects became a method",
        "class Base:\n    def __init__(self): self.size = 1",
        "class Base:\n    def size(self): ...",
        f"class new:\n    {PROPERTY} size(self): ...",
        "signature",
        "Base",
    ),
    override(
        METHOD,
        PROPERTY,
        METHOD,
        "signature",
        change="vllm.m:Base.size is now an attribute, and was a plain method",
        next_step="Make it a property",
    ),
    override(PROPERTY, METHOD, PROPERTY, "signature", next_step="Make it a plain method"),
    override(METHOD, ASYNC, METHOD, "signature"),
    override(ASYNC, METHOD, ASYNC, "signature"),
    override(METHOD, ASYNC, ASYNC),
    subclass(
        "upstream now assigns it, and it may be a function",
        base(METHOD),
        "class Base:\n    size = make()\n    def run(self): self.size()",
        mine(METHOD),
    ),
    override(METHOD, "@staticmethod\n    def", PROPERTY),
    subclass("nothing calls it", base(METHOD, "pass"), base(PROPERTY, "pass"), mine(METHOD)),
    patch("a patch", base(METHOD), base(PROPERTY), "def new(self): ...", "signature", "Base.size"),
    Upgrade(
        "a patch that is a property",
        base(PROPERTY),
        base(METHOD),
        "def get(self): ...\nnew = property(get)",
        "refused",
        "vllm.m:Base.size",
        scanned="signature",
    ),
]
