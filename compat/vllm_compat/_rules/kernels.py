"""A pack's functions stand in for Triton kernels: those changed, or upstream has new ones."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind, DeclarationContact, PatchContact
from vllm_compat._declare.kernels import KernelWatch, unknown_parameters
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._rules._case import C, Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import callees, diff, fingerprint, symbol


@rule(PatchContact)
def judge_replacement(case: Case[PatchContact]) -> Iterator[Finding]:
    """The kernel's own body is for the rule `body`."""
    kernel = case.target
    if not case.contact.is_kernel:
        return
    for callee in callees(case.release, kernel):
        offered = list(callee.signature.parameters)
        for part in case.contact.parts:
            if problem := unknown_parameters(list(part.signatures[0].parameters), offered):
                change = case.change_of_parameters(kernel)
                yield case.finding(Verdict.SIGNATURE, problem, change=change)
    if symbol(case.release, kernel).is_defined:
        yield from _changes(case, kernel, _inlined(case.base, kernel))


@rule(DeclarationContact)
def judge_watches(case: Case[DeclarationContact]) -> Iterator[Finding]:
    version = case.release.version
    for watch in case.contact.watched:
        if version is None or version in watch.versions:
            yield from _unaccounted(case, watch)
            for kernel in _kernels(case.base, watch.module):
                if kernel in watch.reproduced:
                    yield from _changes(case, kernel, (kernel, *_inlined(case.base, kernel)))


def _unaccounted(case: Case[DeclarationContact], watch: KernelWatch) -> Iterator[Finding]:
    if case.release.has_module(watch.module) is False:
        detail = f"it watches the kernels of {watch.module}, which is gone"
        yield case.finding(Verdict.MISSING, detail, "Watch the module that they moved to.")
    for kernel in _kernels(case.release, watch.module):
        if kernel not in case.scene.patches and kernel not in watch.reproduced | watch.uncovered:
            yield case.finding(
                Verdict.MISSING,
                f"nothing stands in for the kernel {kernel}",
                "Replace it, or refuse the feature that launches it and list it as uncovered.",
                target=str(kernel),
                through=ContactKind.KERNEL,
                change=case.change(kernel, "is a new kernel"),
            )


def _changes(case: Case[C], kernel: Target, parts: tuple[Target, ...]) -> Iterator[Finding]:
    for part in parts:
        now = fingerprint(case.release, part)
        if now == fingerprint(case.base, part):
            continue
        what = f"the kernel {kernel}" if part == kernel else f"{part}, which {kernel.name} uses,"
        yield case.finding(
            Verdict.BODY,
            f"{what} has changed since {case.base.label}",
            "Make the same change to the function that stands in for it.",
            change=case.change(part, "has another body"),
            diff=diff(case.base, part, case.release, part),
            fingerprint=now or "",
        )


def _is_jit(node: ast.AST | None) -> bool:
    return isinstance(node, DefNode) and "jit" in map(last_name, node.decorator_list)


def _jit_functions(node: ast.AST, owner: Target) -> Iterator[tuple[Target, ast.AST]]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, DefNode | ast.ClassDef):
            yield from _jit_functions(child, owner)
            continue
        target = Target(owner.module, (*owner.path, child.name))
        if _is_jit(child):
            yield target, child
        else:
            yield from _jit_functions(child, target)


@fact
def _kernels(release: Release, package: str) -> tuple[Target, ...]:
    """The ``@triton.jit`` functions of a module or package, but for those that others call."""
    functions: list[tuple[Target, ast.AST]] = []
    for module in release.code.search(package.partition(".")[0], "jit"):
        if f"{module.name}.".startswith(f"{package}.") and module.tree:
            functions += _jit_functions(module.tree, Target(module.name))
    called = set()
    for _, function in functions:
        called |= {last_name(node) for node in ast.walk(function) if isinstance(node, ast.Call)}
    return tuple(target for target, _ in functions if target.name not in called)


@fact
def _inlined(release: Release, kernel: Target) -> tuple[Target, ...]:
    """The ``@triton.jit`` functions and ``constexpr`` globals that a kernel uses, at any depth."""
    found = [kernel]
    for target in found:
        for _, module, node in release.code.resolve(target).definitions:
            if module is None or node is None:
                continue
            names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
            for name in sorted(names):
                for used in release.code.resolve(Target(module.name, (name,))).definitions:
                    is_constant = last_name(getattr(used.node, "value", None)) == "constexpr"
                    if (is_constant or _is_jit(used.node)) and used.target not in found:
                        found.append(used.target)
    return tuple(found[1:])
