"""Importing a package one statement at a time, so that one failure does not hide the next."""

import __future__

import ast
import sys
import traceback
from importlib import import_module
from importlib.machinery import SourceFileLoader
from typing import NamedTuple
from unittest import mock


class Failure(NamedTuple):
    file: str
    lines: range
    #: The traceback's files and lines. The package's own files have relative names.
    stack: tuple
    error: str


class _Placeholder(type):
    """For a name that could not be bound. It can be called, subclassed and used in annotations."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Placeholder(name, (), {})

    def __getitem__(cls, key):
        return cls

    def __call__(cls, *args, **kwargs):
        return args[0] if len(args) == 1 and callable(args[0]) else cls


def _steps(tree):
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module != "__future__":
            for alias in node.names:
                yield ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), alias)
        else:
            yield node


def _bound_by(statement):
    for node in ast.walk(statement):
        match node:
            case ast.alias(name, asname):
                yield asname or name.partition(".")[0]
            case ast.Name(name, ast.Store()) | ast.ClassDef(name) | ast.FunctionDef(name):
                yield name


def import_stepwise(site, package, modules):
    """Returns the failures, and the files that ran."""
    failures, files, run_whole = [], set(), SourceFileLoader.exec_module
    top = f"{site}/"

    def run(loader, module):
        if not loader.path.startswith(f"{top}{package}/"):
            return run_whole(loader, module)
        text, file = loader.get_source(module.__name__), loader.path.removeprefix(top)
        is_lazy = "from __future__ import annotations" in text
        flags = __future__.annotations.compiler_flag * is_lazy
        files.add(file)
        for step in _steps(ast.parse(text)):
            try:
                exec(compile(ast.Module([step], []), loader.path, "exec", flags), vars(module))
            except Exception as error:
                frames = traceback.extract_tb(sys.exc_info()[2])
                stack = tuple((each.filename.removeprefix(top), each.lineno) for each in frames)
                lines = range(step.lineno, step.end_lineno + 1)
                failures.append(Failure(file, lines, stack, repr(error)))
                for name in _bound_by(step):
                    vars(module).setdefault(name, _Placeholder(name, (), {}))

    with mock.patch.object(SourceFileLoader, "exec_module", run):
        for name in modules:
            import_module(name)
    return failures, files
