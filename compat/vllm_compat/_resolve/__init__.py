"""Answers about upstream code, read from its source. Nothing is imported or executed."""

from vllm_compat._resolve.canonical import ABSENT
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.lookup import Definition, Lookup
from vllm_compat._resolve.modules import Module

__all__ = ["ABSENT", "Codebase", "Definition", "Lookup", "Module"]
