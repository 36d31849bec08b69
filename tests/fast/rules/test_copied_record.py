from subclassing import patch, subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

UPSTREAM = """
from dataclasses import dataclass
@dataclass
class Output:
    tokens: int
    {0}
class Base:
    def plan(self, n):
        return Output(tokens=n{1})
def read(output): return output.{2}
"""
OLD = UPSTREAM.format("", "", "tokens")
NEW = UPSTREAM.format("drafts: int = 0", ", drafts=n", "drafts")


def mine(built="Output(tokens=n)"):
    return f"class Mine(Base):\n    def plan(self, n):\n        return {built}"


CASES = [
    subclass(
        "a new field stays at its default",
        OLD,
        NEW,
        mine() + "  # here",
        "missing",
        contact="copy",
        kind="no-op",
        target="vllm.m.Output.drafts",
        change="vllm.m:Output.drafts is new",
        detail="upstream's plan now fills in Output.drafts; this copy leaves it at 0",
        next_step="Pass drafts as upstream does.",
    ),
    subclass(
        "it builds a subclass",
        OLD,
        NEW,
        "class Wider(Output): ...\n" + mine("Wider(tokens=n)  # here"),
        "missing",
    ),
    subclass("it builds something else", OLD, NEW, "class Own: ...\n" + mine("Own(tokens=n)")),
    subclass("it may pass the field", OLD, NEW, mine("Output(tokens=n, **self.more)")),
    subclass("it sets the field itself", OLD, NEW, mine("self.fill(Output(tokens=n), 'drafts')")),
    subclass("it hands on", OLD, NEW, mine("super().plan(n)")),
    subclass(
        "a guard keeps the copy for the base",
        OLD,
        NEW,
        mine("Output(tokens=n) if vllm.__version__ == '0.1.0' else super().plan(n)"),
    ),
    subclass("the default means off", OLD, NEW.replace("= 0", "= None"), mine()),
    subclass("upstream passes a constant", OLD, NEW.replace("drafts=n", "drafts=1"), mine()),
    subclass("nothing reads it", OLD, NEW.replace("output.drafts", "0"), mine()),
    subclass("the field is old", UPSTREAM.format("drafts: int = 0", "", "drafts"), NEW, mine()),
    patch("a patch", OLD, NEW, "def new(self, n): return Output(tokens=n)", "missing", "Base.plan"),
    subclass(
        "among other calls, and by its dotted name",
        OLD,
        NEW.replace("return Output", "Extra(size=n)\n        return Output")
        + "@dataclass\nclass Extra:\n    size: int = 0",
        mine("self.wrap(made=vllm.m.Output(tokens=n))  # here"),
        "missing",
    ),
]
