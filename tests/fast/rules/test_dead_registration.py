from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

LAYERS = """
class Op:
    @classmethod
    def register_oot(cls, op=None, name=None): ...
class Norm(Op): ...
class FastNorm(Norm): ...
def build(fast):
    {}
"""
OLD, NEW = LAYERS.format("return Norm()"), LAYERS.format("return FastNorm()  # Was Norm().")
MINE = "class Mine(Norm): ...\n"
TABLE = MINE + "OPS = {{\n    'Norm': Mine,{}\n}}\nfor key in OPS: Op.register_oot(OPS[key], key)"

CASES = [
    subclass(
        "vLLM now builds a subclass",
        OLD,
        NEW,
        TABLE.format("  # here"),
        "missing",
        kind="no-op",
        change="vllm.m:Norm is no longer built",
        detail="it never puts Mine in its place",
    ),
    subclass("by a decorator", OLD, NEW, "@Norm.register_oot  # here\n" + MINE, "missing"),
    subclass("it is still built", OLD, OLD + "more = 1", TABLE.format("")),
    subclass("it is picked, and then built", OLD, LAYERS.format("cls = Norm"), TABLE.format("")),
    subclass("the base did not build it either", NEW, NEW + "more = 1", TABLE.format("")),
    subclass("it is not registered", OLD, NEW, MINE),
    subclass(
        "a version guard skips it",
        *(OLD, NEW, MINE + "if vllm.__version__ == '0.1.0':\n    Op.register_oot(Mine, 'Norm')"),
    ),
]
