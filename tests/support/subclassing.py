"""Upgrades under a plugin's subclass, for the tables of the rules that judge one."""

import textwrap

from upgrades import Upgrade

_USE = "\ndef new(*args, **kwargs):\n    return Mine\n"


def _text(source):
    if isinstance(source, dict):
        return {name: textwrap.dedent(text) for name, text in source.items()}
    return textwrap.dedent(source)


def subclass(name, before, after, code, verdict="ok", **finding):
    """`code` has all of ``vllm.m``, and defines `Mine`. `finding` is what `scan` must report."""
    code = "import vllm\nfrom vllm.m import *\n" + textwrap.dedent(code) + _USE
    return Upgrade(name, _text(before), _text(after), code, verdict, finding=finding)


def patch(name, before, after, code, verdict, target, **finding):
    """`code` defines `new`, which takes the place of `target` in ``vllm.m``."""
    code = "import vllm\nfrom vllm.m import *\n" + textwrap.dedent(code)
    target = f"vllm.m:{target}"
    return Upgrade(name, _text(before), _text(after), code, verdict, target, finding=finding)
