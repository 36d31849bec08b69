import importlib
import subprocess
import sys

import pytest

from source_trees import write
from vllm_compat._declare.target import Target
from vllm_compat._resolve import ABSENT, Codebase, modules

FILES = {
    "toy/__init__.py": """
        from typing import TYPE_CHECKING
        from . import shapes
        from .star import *
        from .listed import *
        from .shapes import Base as Renamed
        TABLE = {"Late": ".shapes:Child"}
        if TYPE_CHECKING:
            from .shapes import Left as Hinted
        def __getattr__(name):
            if name in TABLE:
                import importlib
                module, attribute = TABLE[name].split(":")
                return getattr(importlib.import_module(module, __package__), attribute)
            raise AttributeError(name)
    """,
    "toy/star.py": "from toy import *\nstarred = _private = 1",
    "toy/listed.py": "__all__ = ['shown']\nshown = hidden = 1",
    "toy/bare/deep.py": "x = 1",
    "toy/shapes.py": """
        import abc, dataclasses, enum, typing
        class Base(abc.ABC):
            def run(self, a): return "base"
            alias = run
            def __secret(self): ...
        class Left(Base): ...
        class Right(Base):
            def run(self, a, b): return "right"
        class Child(Left, Right):
            def __init__(self, size): self.size = size
        Child.later = 1
        class Table(dict[str, int]): ...
        class Kind(enum.Enum):
            A = 1
        class Pair(typing.NamedTuple):
            first: int
        @dataclasses.dataclass
        class Config:
            needed: int
            plain: int = 1
            made: list = dataclasses.field(default_factory=list)
        class Slotted:
            __slots__ = ("cell",)
        class Right(Right):
            extra = 1
    """,
    "toy/branches.py": """
        import os
        if os.name == "posix":
            both = 1
            def one_side(): ...
        else:
            both = 2
        try:
            from no_such_library import optional
        except ImportError:
            optional = None
        if os.name:
            or_raise = 1
        else:
            raise RuntimeError
        gone = 1
        del gone
        first, (second, *rest) = 1, (2, 3)
        if __name__ == "__main__":
            script = 1
        def setup():
            global late
            late = 1
    """,
    "toy/registers.py": "import sys\nsys.modules[__name__ + '.inner'] = sys",
    "toy/settings.py": """
        @config
        class Settings:
            kept: list = Field(default_factory=list)
            copied: list = get_field(Other, "copied")
    """,
    "toy/loads.py": "LazyLoader = slice\nmodels = LazyLoader(\n'models', globals(), 'toy.models')",
    "toy/made.py": """
        class Adapter:
            engine: type
            def run(self): ...
        def make(engine):
            return type("Made", (Adapter,), {"engine": engine})
        Made = make(int)
        class Parser(Made): ...
    """,
    "toy/open.py": "globals().update(made=1)",
    "toy/proxy.py": "import os\ndef __getattr__(name): return getattr(os, name)",
    "toy/layers.py": """
        from torch import nn
        from elsewhere import Thing
        class Layer(nn.Module): ...
        class Other(Thing):
            def own(self): ...
    """,
    "toy/broken.py": "def f(:",
    "toy/circle.py": "from toy.circle import x",
    "toy/latin.py": b"# coding: latin-1\r\nx = '\xe9'\r\n",
    "toy/binary.py": b"\x00\xff",
}
PRESENT = [
    "toy.made:Parser.run",
    "toy:starred",
    "toy:shown",
    "toy:Renamed.run",
    "toy:Late.run",
    "toy:shapes.Left",
    "toy.bare.deep:x",
    "toy.latin:x",
    "toy.shapes:Child.alias",
    "toy.shapes:Child.later",
    "toy.shapes:Child._Base__secret",
    "toy.shapes:Table.keys",
    "toy.shapes:Kind.A",
    "toy.shapes:Pair.first",
    "toy.shapes:Config.plain",
    "toy.shapes:Config.__init__",
    "toy.shapes:Slotted.cell",
    "toy.shapes:Right.run",
    "toy.shapes:Left.__eq__",
    "toy.branches:both",
    "toy.branches:optional",
    "toy.branches:or_raise",
    "toy.branches:rest",
]
LACKING = [
    "toy.loads:nothing",
    "toy.made:Parser.nothing",
    "toy:_private",
    "toy:hidden",
    "toy:Hinted",
    "toy:nothing",
    "toy.shapes:Child.size",
    "toy.shapes:Child.extra",
    "toy.shapes:Table.nothing",
    "toy.shapes:Kind.B",
    "toy.shapes:Config.needed",
    "toy.shapes:Config.made",
    "toy.branches:gone",
    "toy.branches:script",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("source"), FILES)


@pytest.fixture
def code(root):
    return Codebase.from_folders([root])


def test_answers_agree_with_importing(root, code, monkeypatch):
    monkeypatch.syspath_prepend(root)
    real = {}
    try:
        for text in PRESENT + LACKING:
            target, missing = Target.parse(text), object()
            value = importlib.import_module(target.module)
            for name in target.path:
                value = getattr(value, name, missing)
            real[text] = value is not missing
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
    assert real == {text: text in PRESENT for text in real}
    assert {text: code.resolve(Target.parse(text)).exists for text in real} == real


@pytest.mark.parametrize(
    ("symbol", "reason"),
    [
        ("toy.branches:one_side", "branch at toy/branches.py:3"),
        ("toy.branches:late", "at run time"),
        ("toy.branches:both.real", "only at run time"),
        ("toy.registers.inner:path", "not here"),
        ("toy.settings:Settings.copied", "computed default"),
        ("toy.open:made", "at run time"),
        ("toy.proxy:sep", "__getattr__"),
        ("toy.layers:Other.inherited", "elsewhere.Thing"),
        ("toy.broken:f", "toy/broken.py does not parse: line 1"),
        ("toy.binary:f", "does not parse"),
        ("toy._C:op", "not here"),
        ("torch:zeros", "not here"),
    ],
)
def test_what_source_cannot_tell_is_unknown(code, symbol, reason):
    found = code.resolve(Target.parse(symbol))
    assert found.exists is None
    assert reason in found.reason


def test_members_of_torch_modules_are_known_without_torch(code):
    assert code.exists(Target.parse("toy.layers:Layer.train")) is True
    assert code.exists(Target.parse("toy.layers:Layer.renamed")) is False


def test_an_import_of_itself_ends(code):
    assert code.exists(Target.parse("toy.circle:x")) is False


def test_conditions_count_fields_and_instance_attributes(code):
    assert code.exists(Target.parse("toy.shapes:Config.needed")) is True
    assert code.exists(Target.parse("toy.shapes:Child.size")) is True
    assert code.exists(Target.parse("toy.settings:Settings.copied")) is True
    assert code.resolve(Target.parse("toy.settings:Settings.kept")).exists is True


@pytest.mark.parametrize(
    ("symbol", "names"),
    [
        ("toy:Late.run", ["self", "a", "b"]),
        ("toy.shapes:Child", ["self", "size"]),
        ("toy.shapes:Config", ["self", "needed", "plain", "made"]),
        ("toy.shapes:Config.__init__", ["self", "needed", "plain", "made"]),
        ("toy.layers:Other", None),
    ],
)
def test_parameters(code, symbol, names):
    assert code.parameters(Target.parse(symbol)) == names


def test_modules(code):
    assert [code.has_module(m) for m in ("toy.bare", "toy.no.more", "other")] == [True, False, None]
    assert code.fingerprint(Target.parse("toy.no:f")) == ABSENT


def test_a_file_past_the_size_limit_is_not_read(code, monkeypatch):
    monkeypatch.setattr(modules, "MAX_FILE_BYTES", 10)
    assert "larger than" in code.resolve(Target.parse("toy.shapes:Base")).reason


def test_installed_packages_are_read_without_being_imported(root):
    write(root, {"single.py": "def f(x): ...\nraise SystemExit(3)"})
    script = """
import sys
from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase
code = Codebase.installed(lambda package: None)
print(code.parameters(Target.parse("single:f")), code.exists(Target.parse("toy:Late")),
      code.has_module("not_installed"), code.exists(Target.parse("vllm_compat:Patch.wrap")),
      "toy" in sys.modules)
"""
    out = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert out == "['x'] True False True False\n"
