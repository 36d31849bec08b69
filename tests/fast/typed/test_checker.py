"""We understand what the pinned ty says. Whoever raises the pin learns here what has changed."""

import textwrap

import pytest

from vllm_compat._contacts.typed import checker as checker_module
from vllm_compat._contacts.typed.checker import Checker, CheckerError, Fault
from vllm_compat._contacts.typed.spans import Point

PRELUDE = """\
import enum
from typing import *
class Color(enum.Enum):
    RED = 1
    BLUE = 2
class C:
    @property
    def fixed(self) -> int: ...
    def run(self, a: int, /, b: str = "x, (y", *c: int, d: bool, **e: str) -> tuple[int, ...]: ...
@overload
def two(a: int) -> int: ...
@overload
def two(a: str) -> str: ...
def two(a): ...
def one(a: int, /) -> None: ...
def named(a: int) -> None: ...
async def later() -> None: ...
"""
FIRST = PRELUDE.count("\n") + 1


@pytest.fixture
def start(tmp_path):
    started = []

    def start(text):
        path = tmp_path / "a project" / "é.py"
        path.parent.mkdir()
        path.write_text(PRELUDE + textwrap.dedent(text), encoding="utf-8")
        started.append(Checker(tmp_path / "home", [path.parent], path.parent))
        started[0].load([path])
        return started[0], path

    yield start
    for checker in started:
        checker.close()


FAULTS = [
    ("c.gone", "c.gone", Fault.NO_ATTRIBUTE),
    ("'é', either.fixed", "either.fixed", Fault.NO_ATTRIBUTE),
    ("one()", "one()", Fault.TOO_FEW),
    ("two(c)", "two(c)", Fault.TOO_FEW),
    ("one(1, 2)", "2", Fault.TOO_MANY),
    ("one(a=1)", "a=1", Fault.TOO_MANY),
    ("named(1, a=1)", "a=1", Fault.TOO_MANY),
    ("named(1, b=1)", "b=1", Fault.TOO_MANY),
    ("one('x')", "'x'", Fault.ARGUMENT_TYPE),
    ("c.fixed = 1", "c.fixed", Fault.READ_ONLY),
    ("(1, 2)[2]", "(1, 2)", Fault.USE),
    ("a, b = 1, 2, 3", "a, b", Fault.USE),
    ("await c", "c", Fault.USE),
    ("class D(one): ...", "one", Fault.USE),
    ("with c: ...", "c", Fault.USE),
    ("c()", "c()", Fault.USE),
    ("[*c]", "c", Fault.USE),
    ("c[0]", "c[0]", Fault.USE),
    ("c + 1", "c + 1", Fault.USE),
    ("later()", "later()", Fault.USE),
    ("if c.run: ...", "c.run", Fault.USE),
    ("maybe.fixed", None, None),
    ("one(None)", None, None),
    ("import absent", None, None),
]


def test_each_complaint_has_its_fault_and_its_span(start):
    head = "async def f{}(c: C, either: C | int, maybe: C | None):\n    "
    checker, path = start("".join(f"{head.format(n)}{row[0]}\n" for n, row in enumerate(FAULTS)))
    lines = path.read_bytes().split(b"\n")
    found = set()
    for fault, begin, end, *_ in checker.complaints(path):
        line = lines[begin.line - 1]
        found.add((line.decode().strip(), line[begin.column : end.column].decode(), fault))
    assert found == {row for row in FAULTS if row[2]}


TYPES = {
    "int | None": ["int", "None"],
    "Literal['a, b', 3, True, b'x', Color.RED]": ["str", "int", "bool", "bytes", "Color"],
    "dict[str, list[C]]": ["dict"],
    "type[C] | C": ["class", "C"],
    "Callable[[int, C], int | None]": ["function"],
    "Callable[[], int] | list[int]": ["function", "list"],
    "LiteralString": ["str"],
    "float": ["float"],
    "Any": [],
}


def test_types_are_read_as_they_were_declared(start):
    checker, path = start("".join(f"def f{n}(v: {t}): v\n" for n, t in enumerate(TYPES)))
    lines = path.read_text(encoding="utf-8").split("\n")
    read = {}
    for number, declared in enumerate(TYPES, FIRST):
        read[declared] = checker.type_at(path, Point(number, len(lines[number - 1]) - 1))
    assert {text: [m.name for m in each.members] for text, each in read.items()} == TYPES
    assert [text for text, each in read.items() if each.is_open] == ["Any"]
    [key, value] = read["dict[str, list[C]]"].members[0].arguments
    assert (key.text, value.members[0].arguments[0].text) == ("str", "C")
    assert len(read["Callable[[int, C], int | None]"].members[0].signature.parameters) == 2


def test_names_lead_to_their_definitions_and_kinds(start):
    checker, path = start("C\none\nC().run\nc = C()\nc\n")
    kinds = [checker.type_at(path, Point(FIRST + n, column)) for n, column in enumerate([0, 2, 6])]
    assert [kind.members[0].name for kind in kinds] == ["class", "function", "function"]
    assert checker.definitions(path, Point(FIRST + 2, 6)) == [(path, Point(9, 8))]
    assert checker.definitions(path, Point(FIRST + 4, 0), of_type=True) == [(path, Point(6, 6))]


def test_a_signature_is_that_of_the_call_which_closes_there(start):
    checker, path = start("C().run(one(1))\ntwo(1)\n")
    [signature] = checker.signatures(path, Point(FIRST, 14))
    read = [
        (p.name, p.kind.name, p.annotation.text, p.default is ...)
        for p in signature.parameters.values()
    ]
    assert read == [
        ("a", "POSITIONAL_ONLY", "int", False),
        ("b", "POSITIONAL_OR_KEYWORD", "str", True),
        ("c", "VAR_POSITIONAL", "int", False),
        ("d", "KEYWORD_ONLY", "bool", False),
        ("e", "VAR_KEYWORD", "str", False),
    ]
    assert signature.return_annotation.members[0].length is None
    assert len(checker.signatures(path, Point(FIRST + 1, 5))) == 2


def test_an_arguments_type_comes_with_the_complaint(start):
    checker, path = start("one(['x'])\n")
    assert [complaint.found.members[0].name for complaint in checker.complaints(path)] == ["list"]


def test_it_sees_no_installed_package(start):
    checker, path = start("import pytest\npytest.fixture\n")
    assert checker.definitions(path, Point(FIRST + 1, 10)) == []


def test_a_checker_that_runs_too_long_is_ended(start, monkeypatch):
    monkeypatch.setattr(checker_module, "MAX_SECONDS", 0)
    with pytest.raises(CheckerError, match="crashed, or ran for over"):
        checker, path = start("")
        while True:
            checker.complaints(path)
