"""Guards are evaluated: 0.1.0 has `g`, 0.2.0 lacks it, and each case imports it under some test."""

from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

HEAD = """
import functools, importlib.metadata, importlib.util, os, re, lib, vllm, vllm.hooks, vllm.m
from contextlib import suppress
from packaging.specifiers import SpecifierSet
from packaging.version import Version, parse
V = vllm.__version__
"""
IS_OLD = "vllm.__version__ == '0.1.0'"
#: True on 0.1.0 alone.
OLD_ONLY = [
    IS_OLD,
    "V != '0.2.0'",
    "V.startswith('0.1')",
    "V in ('0.0.9', '0.1.0')",
    "V not in ['0.2.0']",
    "'0.0' < V < '0.2'",
    "not V >= '0.2'",
    "parse(V) <= Version('0.1')",
    "Version('0.2') > Version(V)",
    "Version(V) in SpecifierSet('<0.2')",
    "SpecifierSet('<0.2').contains(V)",
    "Version(V).minor - 1 == 0",
    "Version(V).minor + 1 < 3",
    "-Version(V).minor > -2",
    "Version(V).release[:2] == (0, 1)",
    "Version(V).is_prerelease or V < '0.2'",
    "float(V[:3]) < 0.2",
    "f'v{V}' == 'v0.1.0'",
    "'v%s' % V == 'v' + '0.1.0'",
    "vllm.__version_tuple__ < (0, 2)",
    "tuple(int(part) for part in V.split('.')) < (0, 2)",
    "tuple(map(int, V.split('.'))) < (0, 2)",
    "any(V.startswith(old) for old in ('0.0', '0.1'))",
    "all(V != new for new in ('0.2.0', '0.3.0'))",
    "any(f'{a}.{b}' == V[:3] for a in '0'.split() for b in ('0', '1'))",
    "[old for old in ('0.1.0', '0.3.0') if old != '0.3.0'][0] == V",
    "{old: True for old in ('0.0.9', '0.1.0')}.get(V, None) is not None and V < '0.2'",
    "V in ('0.0.9',) + ('0.1.0',)",
    "V in (*('0.0.9', '0.1.0'), '0.3.0')",
    "bool({'0.1.0': 1, '0.2.0': 0}[V])",
    "importlib.metadata.version('vllm') < '0.2'",
    "importlib.metadata.distribution('vllm').version < '0.2'",
    "(os.environ.get('OVERRIDE') or V) < '0.2'",
    "(True if V < '0.2' else False)",
    "(found := V) < '0.2' and found",
    f"{IS_OLD} and lib.is_npu()",
    f"lib.is_npu() and {IS_OLD}",
    "hasattr(vllm.m, 'g')",
    "hasattr(vllm.m, 'g') is True",
    "'g' in vars(vllm.m)",
    "'g' in dir(vllm.m)",
    "{'0.1.0': True}.get(V)",
    "{'0.2.0': False}.get(V, True)",
    "importlib.metadata.metadata('vllm')['Version'] < '0.2'",
    "getattr(vllm.m, 'g', None) is not None",
    "callable(getattr(vllm.m, 'g', None))",
    "importlib.util.find_spec('vllm.n') is None",
]
#: May be true on 0.2.0, for all that the release says.
ANYWHERE = [
    "V != '0.1.0'",
    "args[0].release_blocks",
    "lib.has_version_of_something()",
    "lib.__version__ < '2'",
    "importlib.metadata.version('torch') < '2'",
    f"{IS_OLD} or lib.is_npu()",
    "V > '0.1' and lib.is_npu()",
    "V > '0.1' and args[0] > 1",
    "any(V.startswith(new) for new in ('0.2', '0.3'))",
    "all(V != old for old in ('0.0.1', '0.1.0'))",
    "any(f'{a}.{b}' == V[:3] for a in '0'.split() for b in ('1', '2'))",
    "any(V == old for old in ('0.1.0', '0.2.0') if old != '0.1.0')",
    "not hasattr(vllm.m, 'g')",
    "hasattr(args[0], 'anything')",
    "__name__ == '__main__'",
]
#: The release decides, in a way that the evaluator does not know.
UNDECIDED = [
    "lib.is_old(V)",
    "re.match('0.1', V)",
    "V < os.environ['LIMIT']",
    "V.zfill(9) < '1'",
    "not lib.compare(limit='0.2', version=V.split('.')) > 0",
    "Version(V).minor * 10 < 20",
    "lib.is_old(V) and args",
    "(True if lib.is_old(V) else False)",
    "'g' in dir(vllm.hooks.hook)",
    "vllm.hooks.hook.__code__.co_argcount == 1",
]
USE = "from vllm.m import g"


def guarded(name, body, verdict, top="", **more):
    lines = "".join(f"    {line}\n" for line in body.replace("USE", USE).split("\n"))
    code = f"{HEAD}{top.replace('USE', USE)}\ndef new(*args, **kwargs):\n{lines}"
    return Upgrade(name, "def g(): ...", {"m": "", "n": ""}, code, verdict, **more)


def chain(depth):
    helpers = "".join(f"def h{n}(): return h{n + 1}()\n" for n in range(depth))
    return f"{helpers}def h{depth}(): return {IS_OLD}\n"


DOCSTRING = '    """' + "Words.\n" * 18 + '    """\n'
OLDER = "def older(limit):\n    return parse(V) < parse(limit)\n"
#: A subject, a pattern that only 0.1.0 matches, and one that 0.2.0 may.
MATCHES = [
    ("V", "'0.1.0'", "'0.2.0'"),
    ("V", "'0.0.9' | '0.1.0'", "'0.1.0' | '0.2.0'"),
    ("V", "found if found < '0.2'", "found"),
    ("V", "'0.1.0' as found", "str()"),
    ("V.split('.')", "['0', '1', *_]", "['0', *_]"),
    ("V.split('.')", "[*_, '1', '0']", "[_, _, _]"),
    ("V.split('.')", "[_, _] | [_, '1', _]", "[_, _, _, *rest]"),
    ("hasattr(vllm.m, 'g')", "True", "False"),
    ("(V, args[0])", "('0.1.0', {'a': _})", "(_, {'a': 1})"),
]
CASES = [
    *(
        guarded(
            f"{subject} matches {pattern}", f"match {subject}:\n    case {pattern}: USE", verdict
        )
        for subject, *patterns in MATCHES
        for pattern, verdict in zip(patterns, ("ok", "missing"), strict=True)
    ),
    *(
        guarded(
            name,
            f"try: from .old import g\nexcept ImportError: {clause}",
            verdict,
            files={"old": USE},
        )
        for name, clause, verdict in [
            ("a module of the plugin's has a fallback", "from lib import g", "ok"),
            ("its failure is swallowed", "pass", "missing"),
        ]
    ),
    guarded(
        "a function for a class is used under a guard",
        f"if {IS_OLD}: lib.C.forward = forward",
        "ok",
        "def forward(self): USE",
    ),
    *(
        guarded(f"state may change: {name}", body, "missing", top)
        for name, body, top in [
            ("a loop", "last = None\nfor arg in args:\n    if last: USE\n    last = arg", ""),
            ("a counter", "n = 0\nwhile args:\n    if n > 0: USE\n    n += 1", ""),
            ("an early return", "mode = ['a']\nlib.fill(mode)\nif mode[0] == 'a': return\nUSE", ""),
            ("an operand", "last = None\nfor arg in args:\n    last = last and vllm.m.g", ""),
            ("a shared table", "if STATE['on']: USE", "STATE = {'on': False}"),
            (
                "a subclass",
                "Own().run()",
                "class Own:\n    mode = 'a'\n    def run(self):\n        if self.mode == 'b': USE",
            ),
        ]
    ),
    guarded("a constant is no state", "if MODE == 'b': USE", "ok", "MODE = 'a'"),
    guarded("a later case", "match V:\n    case '0.2.0': pass\n    case _: USE", "ok"),
    guarded("after the match", "match V:\n    case '0.1.0': pass\nUSE", "missing"),
    guarded("an exit", f"if {IS_OLD}:\n    USE\nelif args:\n    os._exit(1)\n    USE", "ok"),
    guarded(
        "a function that the release picks",
        "run()",
        "ok",
        f"def old(): USE\nrun = old if {IS_OLD} else print",
    ),
    guarded(
        "a constant lists the errors",
        "try: USE\nexcept ERRORS: pass",
        "ok",
        "ERRORS = (ImportError, KeyError)",
    ),
    guarded("or lists others", "try: USE\nexcept ERRORS: pass", "missing", "ERRORS = (KeyError,)"),
    guarded(
        "only a lost module is caught", "try: USE\nexcept ModuleNotFoundError: pass", "missing"
    ),
    *(guarded(test, f"if {test}: USE", "ok") for test in OLD_ONLY),
    *(guarded(test, f"if {test}: USE", "missing") for test in ANYWHERE),
    *(guarded(test, f"if {test}: USE", "unknown") for test in UNDECIDED),
    guarded("the other arm", f"if {IS_OLD}: pass\nelse: USE", "missing"),
    guarded("an early return", f"if not {IS_OLD}: return\nUSE", "ok"),
    guarded("after the test", f"if {IS_OLD}: pass\nUSE", "missing"),
    guarded("continue", f"for _ in args:\n    if not {IS_OLD}: continue\n    USE", "ok"),
    guarded("break", f"while args:\n    if not {IS_OLD}: break\n    USE", "ok"),
    guarded("after a break", f"for _ in args:\n    if not {IS_OLD}: break\nUSE", "missing"),
    guarded("a variable", f"old: bool = {IS_OLD}\nif old: USE", "ok"),
    guarded("an unpacked one", "_, minor, *rest = V.split('.')\nif minor == '1': USE", "ok"),
    guarded("a global", "if OLD: USE", "ok", f"OLD = {IS_OLD}"),
    guarded(
        "a flag that an arm sets", "if OLD: USE", "ok", f"OLD = False\nif {IS_OLD}: OLD = True"
    ),
    guarded(
        "a flag that an import sets",
        "if OLD: USE",
        "ok",
        "try:\n    USE\n    OLD = True\nexcept ImportError:\n    OLD = False",
    ),
    guarded("a fallback", "try: import vllm.n\nexcept ImportError: USE", "ok"),
    guarded("a fallback that is needed", "try: import vllm.x\nexcept ImportError: USE", "missing"),
    guarded("a fallback for lib", "try: lib.go()\nexcept ImportError: USE", "missing"),
    guarded("else of a try", "try: vllm.m.g\nexcept AttributeError: pass\nelse: USE", "ok"),
    guarded("finally", "try: return\nfinally: USE", "missing"),
    guarded("another error is caught", "try: USE\nexcept (KeyError, OSError): pass", "missing"),
    guarded("any error is", "try: USE\nexcept: pass", "ok"),
    guarded("suppress", "with suppress(ImportError): USE", "ok"),
    guarded("type checking", "if lib.TYPE_CHECKING: USE", "ok"),
    guarded("a case", "match args:\n    case []: USE", "missing"),
    guarded("a helper", "if h0(): USE", "ok", chain(1)),
    guarded(
        "a long docstring", "if old(): USE", "ok", f"def old():\n{DOCSTRING}    return {IS_OLD}"
    ),
    guarded("five helpers deep", "if h0(): USE", "ok", chain(5)),
    guarded("thirty deep, at import", "...", "ok", chain(30) + "if h0(): USE"),
    guarded("a cached helper", "if older('0.2'): USE", "ok", f"@functools.cache\n{OLDER}"),
    guarded("its default", "if old(): USE", "ok", "def old(limit='0.2'): return V < limit"),
    guarded("its keyword", "if older(limit='0.3'): USE", "missing", OLDER),
    guarded(
        "the version is its argument", "if lt(V, args): USE", "ok", "def lt(v, _): return v < '0.2'"
    ),
    guarded(
        "one that is given something unknown, again and again",
        "old(args)\nold(kwargs, 1)\nold(args, 2)\nold(args, 3)\nif old(args, 4): USE",
        "ok",
        f"def old(config, n=0):\n    config.log()\n    return {IS_OLD}",
    ),
    guarded(
        "a method",
        "Runner().run()",
        "ok",
        f"class Runner:\n    def is_old(self): return {IS_OLD}\n"
        "    def run(self):\n        if self.is_old(): USE",
    ),
    guarded(
        "a property",
        "if Runner().is_old: USE",
        "ok",
        f"class Runner:\n    @property\n    def is_old(self): return {IS_OLD}",
    ),
    guarded(
        "another module's",
        "if compat.old(): USE",
        "ok",
        "from . import compat",
        files={"compat": f"import vllm\ndef old(): return {IS_OLD}"},
    ),
    guarded("around a call", f"if {IS_OLD}: load(args)", "ok", "def load(_): USE"),
    guarded(
        "around one of two calls",
        f"if {IS_OLD}: load(args)\nload(1)",
        "missing",
        "def load(_): USE",
    ),
    guarded("around a definition", "...", "ok", f"if {IS_OLD}:\n    def load(): USE\n    load()"),
    guarded("around an import", f"if {IS_OLD}: from . import old", "ok", files={"old": USE}),
    guarded(
        "helpers that call each other",
        "a(args)",
        "missing",
        "def a(x): b(x)\ndef b(x):\n    a(x)\n    USE",
    ),
    guarded(
        "a helper gives the same answer to a later call",
        "if old(args): pass\nif old(args): USE",
        "ok",
        f"def old(config): return {IS_OLD}",
    ),
    guarded(
        "and another answer for other arguments",
        "if older('0.2'): pass\nif older('0.3'): USE",
        "missing",
        OLDER,
    ),
    guarded(
        "a helper that only parses constants",
        "if parse(V) < limit('0.2'): USE",
        "ok",
        "def limit(text): return parse(text)",
    ),
    guarded(
        "a helper that may raise, called twice",
        "load()\ntry: load()\nexcept ImportError: USE",
        "missing",
        "def load(): lib.go()",
    ),
    guarded(
        "one that is not followed may raise too",
        "try: add(args)\nexcept ImportError: USE",
        "missing",
        "def add(a): return a + 1",
    ),
    guarded("undecided, in a variable", "old = lib.is_old(V)\nif old: USE", "unknown"),
    guarded(
        "undecided, in a flag", "old = False\nif lib.is_old(V): old = True\nif old: USE", "unknown"
    ),
    guarded("undecided, and left", "if not lib.is_old(V): return\nUSE", "unknown"),
    guarded("undecided, and over", "if lib.is_old(V): pass\nUSE", "missing"),
    guarded(
        "undecided, around a call", "if lib.is_old(V): load(args)", "unknown", "def load(_): USE"
    ),
    guarded(
        "undecided, in a helper",
        "if old(): USE",
        "unknown",
        "def old():\n    if lib.is_old(V): return True\n    return False",
    ),
    guarded(
        "the version is only logged",
        "if ready(): USE",
        "missing",
        "def ready():\n    lib.log(V)\n    return lib.ready()",
    ),
]
