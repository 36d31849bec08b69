from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

OLD = "class Base:\n    def run(self): return self.layout == 'rows'"
NEW = OLD.replace("rows", "row-major")
MINE = "class Mine(Base):\n    def check(self):\n        return self.layout != 'rows'"

CASES = [
    subclass(
        "the value has another name",
        OLD,
        NEW,
        MINE + "  # here",
        "missing",
        kind="no-op",
        detail="upstream no longer uses 'rows' for layout, and now uses 'row-major'",
    ),
    subclass("upstream only stopped comparing", OLD, OLD.replace(" == 'rows'", ""), MINE),
    subclass("upstream still has the string", OLD, NEW + "\nALIASES = ['rows']", MINE),
    subclass("the value is the plugin's own", OLD, NEW, MINE.replace("rows", "tiles")),
    subclass("the plugin sets it", OLD, NEW, MINE + "\n    def pick(self): self.layout = 'rows'"),
    subclass("the plugin knows both", OLD, NEW, MINE + " and self.layout != 'row-major'"),
]
