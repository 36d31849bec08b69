"""Answers about upstream code, read from its source. Nothing is imported or executed."""

from vllm_compat._source.canonical import ABSENT
from vllm_compat._source.codebase import Codebase
from vllm_compat._source.lookup import Definition, Lookup
from vllm_compat._source.modules import Module

__all__ = ["ABSENT", "Codebase", "Definition", "Lookup", "Module"]
