"""A change that could not take effect is refused, and one that only looks like it takes effect."""

import sys

import pytest

import vllm_compat
from refusal_cases import ACCEPTED, DONOR, MODULES, REFUSED
from vllm_compat import PatchError
from vllm_compat._resolve.source_readers import may_pass


@pytest.fixture
def toy(box):
    had_torch = "torch" in sys.modules
    box.write(**{name.replace(".", "__"): text for name, text in MODULES.items()}, donor=DONOR)
    yield box
    if not had_torch:
        sys.modules.pop("torch", None)


@pytest.mark.parametrize("imported_first", [True, False])
@pytest.mark.parametrize(("change", "cause"), REFUSED.items())
def test_refused(toy, change, cause, imported_first):
    module = change.split("'")[1].partition(":")[0]
    if imported_first:
        toy.load(module)
    toy.pack(f"p = patch('p'); p.{change}")
    with pytest.raises(PatchError) as error:
        toy.applied(module)
    assert cause in str(error.value)


@pytest.mark.parametrize(("change", "effect"), ACCEPTED.items())
def test_accepted(toy, change, effect):
    toy.pack(f"p = patch('p'); p.{change}")
    vllm_compat.apply()
    modules = {name: toy.load(f"vllm.{name}") for name in ("config", "tables", "kinds")}
    assert eval(effect, modules)
    assert (toy.record("p").state, toy.record("p").warnings) == ("active", ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("read(f)", True),
        ("self._trace(\n    g(1)[0],\n    fn=self.f,\n)", True),
        ("from a import (\n    f,\n)", False),
        ("TABLE = [\n    f,\n]", False),
        ("_Op(f, tensor)", False),
        ("def g(f, x): ...", False),
        ("read(of)  # read(f)", False),
    ],
)
def test_a_module_is_parsed_only_if_it_passes_the_function_to_another(text, expected):
    assert may_pass(text, "f") is expected


USER = """
import pydantic
from toy.types import Method as Renamed
class Config(pydantic.BaseModel):
    method: Renamed = "a"
"""


@pytest.fixture
def alias(box):
    box.write(toy__types="from typing import Literal\nMethod = Literal['a']", toy__user=USER)
    box.pack("import typing; patch('p').replace('toy.types:Method', typing.Literal['a', 'b'])")
    return box


def test_an_alias_that_another_module_has_yet_to_use_takes_effect(alias):
    assert alias.applied("toy.user").Config(method="b").method == "b"


def test_an_alias_that_another_module_has_used_is_refused(alias):
    alias.load("toy.user")
    with pytest.raises(PatchError, match=r"field Config.method \(toy/user.py:5\).*Patch.edit"):
        vllm_compat.apply()


def test_a_flag_that_decided_a_branch_or_another_modules_value_draws_a_warning(box):
    box.write(
        toy__flags="FAST = True\nif FAST:\n import os",
        toy__user="from toy import flags\nSLOW = not flags.FAST",
    )
    box.load("toy.user")
    box.pack("patch('p').replace('toy.flags:FAST', False)")
    assert box.applied("toy.flags").FAST is False
    [warning] = box.record("p").warnings
    assert "by toy.flags (toy/flags.py:2), SLOW (toy/user.py:2)" in warning


def test_an_object_that_holds_the_original_is_named_but_not_a_key(box):
    box.write(
        toy="class Owner:\n __slots__ = ['f']\ndef f(): pass\nONE = Owner(); ONE.f = f; T = {f: 1}"
    )
    box.pack("patch('p').replace('toy:f', lambda: 0)")
    box.applied("toy")
    assert "held by an existing Owner. " in box.record("p").warnings[0]
