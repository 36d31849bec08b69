"""Symbols drawn at random from a release's source, without the resolver that they will test."""

import ast
import random

from vllm_compat._declare.target import Target


def _bound(body):
    """Every name that any statement of a body could bind, in any branch."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                if isinstance(target, ast.Name):
                    yield target.id, node
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _bound(ast.iter_child_nodes(node))


def symbols_of(root, module):
    """A module's names and its classes' members. Each class is also asked for its neighbours'
    members, which gives inherited names as well as absent ones."""
    stem = root.joinpath(*module.split("."))
    file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    names = dict(_bound(ast.parse(file.read_bytes()).body))
    found = [Target(module, (name,)) for name in names if name != "*"]
    members = {
        name: [member for member, _ in _bound(node.body)]
        for name, node in names.items()
        if isinstance(node, ast.ClassDef)
    }
    previous = []
    for name, own in members.items():
        found += [Target(module, (name, m)) for m in dict.fromkeys([*own, *previous])]
        previous = own
    return found


def modules_of(root):
    files = (file.relative_to(root).with_suffix("") for file in root.glob("vllm/**/*.py"))
    names = (".".join(file.parts).removesuffix(".__init__") for file in files)
    return sorted(
        name
        for name in names
        if all(part.isidentifier() and part != "__main__" for part in name.split("."))
    )


def draw(root, modules, each, seed):
    """Up to `each` symbols from each of `modules` modules, all chosen uniformly."""
    chance = random.Random(seed)
    for module in chance.sample(modules_of(root), modules):
        symbols = symbols_of(root, module)
        yield from chance.sample(symbols, min(each, len(symbols)))
