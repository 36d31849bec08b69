"""Just enough of vLLM's dependencies to see through them.

A class with an unknown base may have any attribute, and a function under an unknown decorator takes
any call. Every other name in these modules stays unknown.
"""

from __future__ import annotations

from pathlib import Path

from vllm_compat._resolve.foreign import MEMBERS, is_dunder

_PREAMBLE = """\
from typing import Any, Callable, Protocol, dataclass_transform, overload
def __getattr__(name: str) -> Any: ...
"""


def _members(cls: str) -> str:
    return "".join(f"    {name}: Any\n" for name in sorted(MEMBERS[cls]) if not is_dunder(name))


def _decorator(name: str, result: str = "F") -> str:
    """One that is used both bare and with options."""
    return f"""
@overload
def {name}[F](decorated: F, /, **options: Any) -> {result}: ...
@overload
def {name}(**options: Any) -> _{name}: ...
class _{name}:
    def __call__[F](self, decorated: F, /) -> {result}: ...
    def __getattr__(self, name: str) -> Any: ...
"""


_TORCH = f"""
from torch import nn as nn
class Tensor(Any): ...
{_decorator("compile")}{_decorator("inference_mode")}{_decorator("no_grad")}"""

_TORCH_NN = f"""
class _Forwards[**P, R](Protocol):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
class Module:
{_members("torch.nn.Module")}
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def __call__[**P, R](self: _Forwards[P, R], *args: P.args, **kwargs: P.kwargs) -> R: ...
"""

_TRITON = f"""
class _Kernel[F]:
    def __getitem__(self, grid: Any) -> F: ...
    def __getattr__(self, name: str) -> Any: ...
    __call__: Any
{_decorator("jit", "_Kernel[F]")}
def autotune(*args: Any, **kwargs: Any) -> _unchanged: ...
def heuristics(*args: Any, **kwargs: Any) -> Callable[..., Any]: ...
{_decorator("unchanged")}"""

_PYDANTIC = f"""
def Field(default: Any = ..., **options: Any) -> Any: ...
class BaseModel:
{_members("pydantic.BaseModel")}
    def __init__(self, **fields: Any) -> None: ...
"""

_PYDANTIC_DATACLASSES = """
from dataclasses import field
from pydantic import Field
@overload
def dataclass[T](cls: type[T], /, **options: Any) -> type[T]: ...
@overload
def dataclass[T](**options: Any) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(field, Field))
def dataclass(*args: Any, **options: Any) -> Any: ...
"""

_MSGSPEC = """
def field(*, default: Any = ..., default_factory: Any = ..., name: Any = ...) -> Any: ...
@dataclass_transform(field_specifiers=(field,))
class Struct:
    def __init_subclass__(cls, **options: Any) -> None: ...
"""

_STUBS = {
    "torch/__init__.pyi": _TORCH,
    "torch/nn/__init__.pyi": _TORCH_NN,
    "triton/__init__.pyi": _TRITON,
    "pydantic/__init__.pyi": _PYDANTIC,
    "pydantic/dataclasses.pyi": _PYDANTIC_DATACLASSES,
    "msgspec/__init__.pyi": _MSGSPEC,
}


def write_stubs(folder: Path) -> None:
    for name, text in _STUBS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(_PREAMBLE + text, encoding="utf-8")
