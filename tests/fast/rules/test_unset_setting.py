from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

OLD = "from typing import ClassVar\nclass Base:\n    kind: ClassVar[type]\n    def run(self): {}"
NEW, OLD = OLD.format("self.kind()"), OLD.format("pass")
MINE = "class Mine(Base): ..."

CASES = [
    subclass(
        "inherited code now reads it",
        OLD,
        NEW,
        MINE + "  # here",
        "missing",
        contact="abstract",
        detail="Mine never sets kind, which the inherited run now reads",
    ),
    subclass("the class sets it", OLD, NEW, "class Mine(Base):\n    kind = int"),
    subclass(
        "its objects do", OLD, NEW, "class Mine(Base):\n    def __init__(self): self.kind = int"
    ),
    subclass(
        "its subclass does", OLD, NEW, "class Mid(Base): ...\nclass Mine(Mid):\n    kind = int"
    ),
    subclass("the reader is overridden", OLD, NEW, "class Mine(Base):\n    def run(self): ..."),
    subclass("it has a default", OLD, NEW.replace("[type]", "[type] = int"), MINE),
    subclass(
        "the reader asks first",
        OLD,
        NEW.replace("self.kind", "hasattr(self, 'kind') and self.kind"),
        MINE,
    ),
    subclass("the base read it too", NEW, NEW + "; pass", MINE),
]
