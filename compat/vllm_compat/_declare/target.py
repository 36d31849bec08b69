"""Names of upstream symbols."""

from __future__ import annotations

from typing import NamedTuple

from vllm_compat._errors import DeclarationError, shown

MAX_LENGTH = 500


class Target(NamedTuple):
    """A symbol, written ``package.module:Class.attribute``. An empty path is the module itself."""

    module: str
    path: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, *, allow_module: bool = False) -> Target:
        if isinstance(text, str) and len(text) <= MAX_LENGTH:
            module, colon, rest = text.partition(":")
            path = tuple(rest.split(".")) if colon else ()
            if (path or allow_module) and all(
                p.isidentifier() for p in (*module.split("."), *path)
            ):
                return cls(module, path)
        raise DeclarationError(
            f"{shown(text)} is not a symbol. Write 'package.module:name' or "
            f"'package.module:Class.name', in at most {MAX_LENGTH} characters."
        )

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else self.module.rpartition(".")[2]

    @property
    def owner(self) -> Target:
        """The class or module that holds this symbol."""
        return Target(self.module, self.path[:-1])

    @property
    def root(self) -> str:
        """The top-level import package."""
        return self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        return ".".join((self.module, *self.path))

    def __str__(self) -> str:
        return f"{self.module}:{'.'.join(self.path)}" if self.path else self.module
