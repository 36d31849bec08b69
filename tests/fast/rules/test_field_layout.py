from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401


def base(fields="", options=""):
    top = "from dataclasses import *\nfrom typing import ClassVar\n"
    return f"{top}@dataclass({options})\nclass Base:\n    a: int\n    {fields}"


def mine(fields="own: int", options=""):
    return f"@dataclass({options})\nclass Mine(Base):  # here\n    {fields}"


def quiet(name, after, code=None, before=None):
    return subclass(name, before or base(), after, (code or mine()).replace("  # here", ""))


DEFAULT = base("b: int = 0")

CASES = [
    subclass(
        "upstream adds a field with a default",
        base(),
        DEFAULT,
        mine(),
        "signature",
        change="vllm.m:Base now has a default for `b`",
        detail="`own` has no default, and now follows `b`",
    ),
    subclass(
        "or a factory", base(), base("b: list = field(default_factory=list)"), mine(), "signature"
    ),
    subclass(
        "its field has none", base(), DEFAULT, mine("own: int = field(repr=False)"), "signature"
    ),
    subclass(
        "it is frozen now",
        base(),
        base(options="frozen=True"),
        mine(),
        "signature",
        detail="Base is now frozen",
        next_step="Pass frozen=True",
    ),
    subclass(
        "or no longer",
        base(options="frozen=True"),
        base(),
        mine(options="frozen=True"),
        "signature",
    ),
    quiet("the new field has no default", base("b: int")),
    quiet("it is a class variable", base("b: ClassVar[int] = 0")),
    quiet("it is taken by name", base("b: int = field(default=0, kw_only=True)")),
    quiet("all that follow are", base("_: KW_ONLY\n    b: int = 0")),
    quiet("it is not taken at all", base("b: int = field(default=0, init=False)")),
    quiet("the plugin's has a default", DEFAULT, mine("own: int = 1")),
    quiet("the plugin's are taken by name", DEFAULT, mine(options="kw_only=True")),
    quiet("the plugin had that field already", DEFAULT, mine("b: int")),
    quiet("the subclass is no dataclass", DEFAULT, "class Mine(Base):\n    own: int"),
    quiet("it failed on the base too", base("c: int = 0"), before=DEFAULT),
]
