from subclassing import patch, subclass
from upgrades import test_check_and_scan_agree  # noqa: F401

PAIR, TRIPLE = "tuple[int, str]", "tuple[int, str, bool]"
HEAD = "from typing import *\nclass Info(NamedTuple):\n    a: int\nclass Count(int): ...\n"


def base(annotation, body="...", caller="def run(self): return self.step()"):
    arrow = f" -> {annotation}" if annotation else ""
    return f"{HEAD}class Base:\n    def step(self){arrow}: {body}\n    {caller}"


def returning(name, before, after, body, verdict="ok", annotation="", **finding):
    mark = "  # here" * (verdict != "ok")
    arrow = f" -> {annotation}" if annotation else ""
    code = f"class Mine(Base):\n    def step(self){arrow}:{mark}\n        {body}"
    return subclass(name, base(before), base(after), code, verdict, **finding)


def function(annotation):
    return f"def f() -> {annotation}: return 1\nx = f()"


def several(second, third):
    methods = {"a": PAIR, "b": second, "c": third}
    return "class C:" + "".join(f"\n def {name}(self) -> {to}: ..." for name, to in methods.items())


TWO = "class Mine(Base):\n    def step(self): return self.a, self.b"
CASES = [
    returning(
        "a tuple grew",
        PAIR,
        TRIPLE,
        "return self.a, self.b",
        "signature",
        contact="override",
        change=f"vllm.m:Base.step returns `{TRIPLE}`",
        detail=f"it returns a tuple of 2, and the callers of step now expect `{TRIPLE}`",
        next_step="Return what upstream now returns.",
    ),
    returning("a tuple became an object", PAIR, "Info", "return self.a, self.b", "signature"),
    returning("a number became an object", "float", "Info", "return self.a", "signature", "float"),
    returning("an object became a tuple", "Info", PAIR, "return self.a", "signature", "Info"),
    returning("a number became a kind of number", "int", "Count", "return 1"),
    returning("a list became a dict", "list", "dict", "return [x for x in self]", "signature"),
    returning("a dict became a list", "dict", "list", "return {}", "signature"),
    returning("a list became a tuple", "list[int]", "tuple[int, ...]", "return []"),
    returning("a result is now expected", "None", "float", "self.warm_up()", "signature"),
    returning("a result is now allowed", "None", "Optional[float]", "self.warm_up()"),
    returning("a result is no longer used", "float", "None", "return 1.0"),
    returning("the old shape is still allowed", PAIR, f"{PAIR} | Info", "return 1, self.b"),
    returning("the new shape is not known", PAIR, "Any", "return 1, self.b"),
    returning(
        "an item changed",
        PAIR,
        "tuple[list[int], str]",
        "return 1, self.b",
        "signature",
        detail="it returns (a number, ...)",
    ),
    returning("an item may be None", "tuple[int, list]", "tuple[int, dict]", "return 1, None"),
    returning("it never fitted", "dict", TRIPLE, "return self.a, self.b"),
    returning("it hands on", PAIR, TRIPLE, "x = super().step(); return x", annotation=PAIR),
    returning("it delegates", PAIR, TRIPLE, "return self.other()", annotation=PAIR),
    returning("nothing shows its shape", PAIR, TRIPLE, "return self.a"),
    returning("it unpacks into the tuple", PAIR, TRIPLE, "return *self.a, 1"),
    returning("it only raises", "None", "float", "raise NotImplementedError"),
    returning("it yields", "None", "list", "yield 1"),
    returning(
        "a guard picks the shape",
        PAIR,
        TRIPLE,
        "if vllm.__version__ == '0.1.0': return 1, self.b\n        return 1, self.b, True",
        annotation=PAIR,
    ),
    subclass(
        "upstream has no annotations",
        base("", "return 1, 2"),
        base("", "return 1, 2, 3"),
        TWO + "  # here",
        "signature",
        change="vllm.m:Base.step returns a tuple of 3",
    ),
    subclass(
        "its caller is overridden",
        base(PAIR),
        base(TRIPLE),
        TWO + "\n    def run(self): self.step()",
    ),
    subclass(
        "upstream gains a method of its name",
        "class Base: ...",
        base("tuple[list, tuple[int, ...]]"),
        "class Mine(Base):\n    def step(self) -> tuple[list, int]:  # here\n"
        "        return self.a, self.b",
        "signature",
    ),
    patch(
        "a patch",
        function(PAIR),
        function(TRIPLE),
        "def new(): return 1, x",
        "signature",
        "f",
        contact="patch",
    ),
    patch(
        "a patch that fits",
        function(PAIR),
        function(f"{PAIR} | None"),
        "def new(): return 1, x",
        "ok",
        "f",
    ),
    patch(
        "the last method of a swapped class",
        several(PAIR, PAIR),
        several("None", TRIPLE),
        "class new:" + "".join(f"\n def {name}(self): return 1, x" for name in "abc"),
        "signature",
        "C",
        change="vllm.m:C.c returns",
    ),
    returning(
        "its annotation names what is not known", "", PAIR, "return self.a", annotation="'Own'"
    ),
]
