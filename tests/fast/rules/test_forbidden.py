from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

OLD = "class Base:\n    def key(self): ...\n"
MINE = "class Mine(Base):\n    def key(self): ..."


def hook(test, effect="raise TypeError"):
    return f"{OLD}    def __init_subclass__(cls):\n        if {test}:\n            {effect}"


REFUSES = hook("'key' in cls.__dict__")

CASES = [
    subclass(
        "the old hook is refused",
        OLD,
        REFUSES,
        MINE + "  # here",
        "refused",
        kind="crash",
        change="vllm.m:Base.key may no longer be overridden",
    ),
    subclass("through vars()", OLD, hook("'key' in vars(cls)"), MINE, "refused"),
    subclass("another is", OLD, hook("'other' in cls.__dict__"), MINE),
    subclass("it is required", OLD, hook("'key' not in cls.__dict__"), MINE),
    subclass("it only warns", OLD, hook("'key' in cls.__dict__", "warn()"), MINE),
    subclass("the base refused it too", REFUSES, REFUSES, MINE),
]
