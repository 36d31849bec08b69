"""What the evaluator makes of small programs, on 1.0.0 and 2.0.0. A comment says it of its line.

``# is A`` gives the alternatives of an expression, where "?" is something unknown. ``# it A`` says
whether a statement is reached, and ``# sets A`` what it patches. "A / B" is for the two releases.
"""

import ast
import re
import textwrap
from pathlib import Path

import pytest

from vllm_compat._contacts.evaluator import values
from vllm_compat._contacts.evaluator.worlds import ELSEWHERE, exact
from vllm_compat._contacts.feature_tests import tested_attributes as attributes_tested_for
from vllm_compat._contacts.files import Plugin, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._fetch.local import open_path
from vllm_compat._upstream.release import Release, Shelf

HEAD = """\
import contextlib, functools, importlib, inspect, sys, lib, vllm
from packaging.version import Version
from vllm import core, ops
V = vllm.__version__
"""
CLAIM = re.compile(r"( *)(.*?)  # (is|it|sets) (.*)")


def file_of(name, text):
    return PluginFile(f"acme/{name}.py", f"acme.{name}", False, text.split("\n"), ast.parse(text))


def traced(code, **others):
    texts = {"main": code, **{name: textwrap.dedent(text) for name, text in others.items()}}
    shelf = Shelf(10**6)
    releases = [Release(shelf, open_path(Path(name), "vllm")) for name in ("old", "new")]
    return Survey(Plugin([file_of(*pair) for pair in texts.items()]), releases)


def shown(value, world):
    return " | ".join(sorted({described(a, world) for a, where in value if where & world}))


def described(atom, world):
    match atom:
        case values.Unknown(kind, _, is_undecided):
            return "undecided" if is_undecided else kind or "?"
        case values.Const(constant):
            return repr(constant)
        case values.Ref(name) | values.ModuleValue(name):
            return name
        case values.FunctionValue():
            return f"{atom.name}({', '.join(shown(given, world) for given in atom.bound)})"
        case values.ClassValue(name):
            return name
        case values.Instance(cls):
            return f"a {cls.name}"
        case values.Table(kind, entries, is_open):
            parts = [": ".join(shown(v, world) for v in entry if v) for entry in entries]
            start, end = {"tuple": "()", "list": "[]", "dict": "{}"}[kind]
            return start + ", ".join([*filter(None, parts), *["..."] * is_open]) + end
        case values.View(owner, kind, name):
            return f"{kind} {name.value if name else 'of'} {described(owner, world)}"
    return f"method {atom.name}"


def answer(survey, verb, line):
    file = survey.plugin.files[0]
    if verb == "sets":
        sites = [site for site in survey.sites if site.place == (file.path, line)]
        found = [[s.targets[n] if s.targets else "?" for s in sites if s.runs(n)] for n in (0, 1)]
        both = [", ".join(sorted(names)) for names in found]
    elif verb == "it":
        node = file.statements_at(line)[-1]
        both = [survey.reach_of(file, node, r).name.lower() for r in survey.worlds.releases]
    else:
        tested = survey.trace.tested[file.statements_at(line)[-2].test]
        value = [pair for value, worlds in tested for pair in values.only(value, worlds)]
        both = [shown(value, exact(n)) for n in (0, 1)]
    return " / ".join(dict.fromkeys(each or "nothing" for each in both))


def hold(program, **others):
    lines = (HEAD + textwrap.dedent(program)).split("\n")
    claims = {n: match for n, line in enumerate(lines, 1) if (match := CLAIM.fullmatch(line))}
    for number, claim in claims.items():
        if claim[3] == "is":
            lines[number - 1] = f"{claim[1]}if ({claim[2]}): pass"
    survey = traced("\n".join(lines), **others)
    assert claims and not survey.plugin.gaps
    found = [(claim, answer(survey, claim[3], number)) for number, claim in claims.items()]
    wrong = [f"{claim[0]}, not {text}" for claim, text in found if text != claim[4]]
    assert not wrong, "\n".join(wrong)


EXPRESSIONS = {
    "texts and numbers": """
        'v' + V  # is 'v1.0.0' / 'v2.0.0'
        '%s.%s' % (1, 2)  # is '1.2'
        '%d' % 1  # is ?
        'a' * 2  # is ?
        5 + 2  # is 7
        5 - 2  # is 3
        5 * 2  # is ?
        5 / 2  # is ?
        1.5 + 2  # is ?
        True + 2  # is ?
        ops.same + 1  # is ?
        missing + 1  # is ?
        f'{V}{1}'  # is '1.0.01' / '2.0.01'
        f'{V!r}'  # is ?
        f'{V:>9}'  # is ?
        V[1:]  # is '.0.0'
        V[::2]  # is ?
        (1).real  # is ?
        (1.5).real  # is ?
        None.name  # is ?
        'a'.upper  # is method upper
        'a'.__dict__  # is method __dict__
        Version(V).major  # is 1 / 2
        Version(V).epoch  # is method epoch
        vllm.__version_tuple__  # is (1, 0, 0) / (2, 0, 0)
        vllm.version.__version__  # is '1.0.0' / '2.0.0'
        lib.__version__  # is lib.__version__
    """,
    "comparisons": """
        1 < 2 < 3  # is True
        2 < 1 < 3  # is False
        1 < 3 < 2  # is False
        1 < 2 < missing  # is ?
        missing < 2 < 1  # is False
        2 < 1 < missing  # is False
        __name__ == '__main__'  # is ?
        __name__ == 'acme.main'  # is True
        None is None  # is True
        None is not None  # is False
        0 is None  # is False
        0 is True  # is False
        (1 < 2) is True  # is True
        ops.same is None  # is False
        ops.dropped is not None  # is True / ?
        ops.TABLE is None  # is ?
        (lambda: 1) is None  # is False
        text = inspect.getsource(ops.same)
        'return x' in text  # is True
        'return x' not in text  # is False
        'yield' in text  # is False
        'yield' not in text  # is True
    """,
    "truth": """
        not 0  # is True
        not 'a'  # is False
        not ops.same  # is False
        not ops.dropped  # is False / ?
        not ops.TABLE  # is ?
        not lib.thing  # is ?
        not (lambda: 0)  # is False
        not missing  # is ?
        0 or 'b'  # is 'b'
        'a' or 'b'  # is 'a'
        0 or '' or 'c'  # is 'c'
        0 or 'b' or 'c'  # is 'b'
        ops.same or 'b'  # is vllm.ops.same
        missing or 'b'  # is 'b' | ?
        ('a' if missing else '') or 'b'  # is 'a' | 'b'
        1 and 'b'  # is 'b'
        0 and 'b'  # is False
        1 and 0 and 'c'  # is False
        V < '2' and 'b'  # is 'b' / False
        V < '2' and missing and 'c'  # is 'c' | False / False
        'a' if V < '2' else 'b'  # is 'a' / 'b'
        'a' if missing else 'b'  # is 'a' | 'b'
    """,
    "sequences": """
        row = ('a', 'b', 'c')
        row[0], row[2], row[-1], row[-3]  # is ('a', 'c', 'c', 'a')
        row[3]  # is ?
        row[-4]  # is ?
        row[1:]  # is ('b', 'c')
        row['a']  # is ?
        row[missing]  # is 'a' | 'b' | 'c' | ?
        (1, 2)[missing]  # is ?
        missing[0]  # is ?
        {'a', 'b'}  # is ['a', 'b']
        (*row, 'd')  # is ('a', 'b', 'c', 'd')
        loose = ('z', *missing)
        loose  # is ('z', ?, ...)
        loose[0]  # is ?
        loose[:1]  # is ?
        (*(), 'a')  # is ('a')
        (*[], 'a')  # is (?, 'a', ...)
        (*(('a',) if V < '2' else ('b',)),)  # is ('a', ...) / ('b', ...)
        (*(('a',) if missing else ('b',)),)  # is ('a', 'b', ...)
        (*(('a',) if missing else other),)  # is ('a', ...)
        (*(() if V < '2' else []),)  # is (?, ...)
        row + ('d',)  # is ('a', 'b', 'c', 'd')
        row + loose  # is ('a', 'b', 'c', 'z', ?, ...)
        loose + row  # is ('z', ?, 'a', 'b', 'c', ...)
        (1,) + (2,)  # is (...)
        () + (2,)  # is (2)
        (1,) + ('a',)  # is (1, 'a')
        ('a',) + (1,)  # is ('a', 1)
        row + 1  # is ?
        row - row  # is ?
        row.__dict__  # is method __dict__
    """,
    "unpacking": """
        a, (b, [c]) = 1, (2, [3])
        a, b, c  # is (1, 2, 3)
        a, *b = 1, 2, 3
        a, b  # is (1, (2, 3))
        *a, b, c = 1, 2, 3, 4
        a, b, c  # is ((1, 2), 3, 4)
        a, b, *c, d = 1, 2, 3, 4, 5, 6
        a, b, c, d  # is (1, 2, (3, 4, 5), 6)
        a, b = missing
        a  # is ?
        a, b = (1,)
        b  # is ?
        a = b = 7
        a, b  # is (7, 7)
        a: int
        a  # is 7
    """,
    "dictionaries": """
        table = {'a': 'x', 'b': 'y'}
        table['b']  # is 'y'
        table['c']  # is ?
        table.get('c', 'z')  # is 'z' | ?
        table[missing]  # is 'x' | 'y'
        {1: 'x', True: 'y', ops.same: 'z'}[1]  # is 'x'
        {ops.same: 'x', ops.edited: 'y', 'a': 'z'}[ops.edited]  # is 'y'
        {('a', 'b'): 'x'}['a', 'b']  # is 'x'
        {'c': 'z', **table, 'd': 'w'}  # is {'c': 'z', 'a': 'x', 'b': 'y', 'd': 'w'}
        loose = {**missing, 'a': 'x'}
        loose  # is {'a': 'x', ...}
        {**loose}  # is {'a': 'x', ...}
        loose['a']  # is 'x'
        loose['b' if missing else 'a']  # is 'x' | ?
        table['b' if missing else 'c']  # is 'y'
        table | {'c': 'z'}  # is {'a': 'x', 'b': 'y', 'c': 'z'}
        (*table,)  # is ('a', 'b')
    """,
    "comprehensions": """
        x = 'outer'
        [x + '!' for x in ('a', 'b')]  # is ['a!', 'b!']
        x  # is 'outer'
        [x for x in ('a', 'b', 'c') if x != 'a' if x != 'c']  # is ['b']
        [x for x in ('a', 'b') if missing]  # is ['a', 'b', ...]
        [x for x in ('1.0.0', '2.0.0') if x == V]  # is ['1.0.0', ...] / ['2.0.0', ...]
        [x for x in missing]  # is [?, ...]
        [x + y for x in ('a', 'b') if x == 'b' for y in ('c', 'd')]  # is ['bc', 'bd']
        [x + y + z for x in ('a',) for y in ('b',) for z in ('c', 'd')]  # is ['abc', 'abd']
        {x: x + '!' for x in ('a', 'b') if x == 'b'}  # is {'b': 'b!'}
        [x for x in (('a',) if V < '2' else ('b',))]  # is ['a'] / ['b']
        [x for x in (V < '2' and 'a' or 'b', 'c')]  # is ['a', 'c'] / ['b', 'c']
    """,
    "vLLM's objects": """
        ops.same.__name__  # is 'same'
        ops.same_.__name__  # is ?
        ops.f.__name__  # is 'f'
        vllm.engine.same.__module__  # is 'vllm.ops'
        vllm.math.relocated.__module__  # is 'vllm.math'
        lib.thing.__module__  # is ?
        lib.__file__, lib.__path__  # is (lib.__file__, lib.__path__)
        core.Scheduler.create.__func__  # is vllm.core.Scheduler.create
        vllm.engine.same.__globals__  # is __dict__ of vllm.ops
        lib.thing.__globals__  # is __dict__ of namespace
        core.Pool.__base__, core.platform.__class__  # is (namespace, namespace)
        core.Pool.__dict__['take']  # is vllm.core.Pool.take
        core.Pool.__dict__[missing]  # is ?
        core.Pool.model_fields  # is field of vllm.core.Pool
        core.Pool.model_fields['size']  # is field size vllm.core.Pool
        core.Pool.model_fields[missing]  # is ?
        core.Pool.__pydantic_decorators__.validators  # is field of vllm.core.Pool
        not lib.TYPE_CHECKING  # is True
        lib.table['vllm.ops']  # is ?
        len, __builtins__  # is (builtins.len, __dict__ of builtins)
        hasattr(ops, 'dropped'), hasattr(vllm, 'math')  # is (True, False) / (False, True)
        hasattr(lib, 'thing')  # is ?
    """,
    "unknown objects": """
        missing.name, missing.Name, missing.__name__  # is (?, ?, ?)
        missing.__class__  # is namespace
        module = sys.modules[missing]
        module, module.name  # is (namespace, ?)
        module.Name, module._Name, module.nAME  # is (namespace, namespace, ?)
        ('a' if other else missing).Name  # is ? | method Name
        sys.modules['not a name']  # is namespace
        sys.modules['vllm.ops'], sys.modules['acme.main']  # is (vllm.ops, acme.main)
        (*sys.modules,)  # is (loaded, ...)
        (*lib.modules,)  # is (?, ...)
        for name in sys.modules:
            sys.modules[name], sys.modules[name].thing  # is (loaded, namespace)
    """,
    "functions": """
        def f(a, *rest, **more): return a, rest, more
        f.__name__  # is 'f'
        f.__code__, f.__get__, f.other  # is (f(), method __get__, ?)
        f(1, *(2, 3), b=4, **{'c': 5})  # is (1, (2, 3), {'b': 4, 'c': 5})
        f(*missing)  # is (?, (), {})
        missing(), missing(other), missing(a=1)  # is (?, ?, ?)
        def given():
            yield 'a'
            yield
            yield from ('b', 'c')
            if V < '2':
                yield 'd'
        given()  # is ['a', None, 'b', 'c', 'd'] / ['a', None, 'b', 'c']
        async def one(): return 1
        async def caller():
            await one()  # is 1
        def bare(): return
        bare()  # is None
    """,
    "classes": """
        class Base:
            name, flag, limit, nothing = 'base', False, 3, None
            either = 1 if V < '2' else 2
            def plain(self): ...
            @classmethod
            def made(cls): ...
            @staticmethod
            def static(): ...
            @property
            def label(self): return self.name + '!'
            @label.setter
            def label(self, value): ...
            def after(self): ...
        class Mine(Base, core.Pool):
            def __init__(self): self.own, self.count = 'own', 0
        class Root: ...
        it = Mine()
        it.name, it.own, it.label, it.other  # is ('base', 'own', 'base!', ?)
        it.flag, it.limit, it.nothing, it.count  # is (? | False, 3 | ?, ? | None, 0 | ?)
        it.either  # is 1 / 2
        it.plain, it.made, it.static  # is (plain(a Mine), made(Mine), static())
        Mine.plain, Mine.made, Mine.label  # is (plain(), made(Mine), label())
        it.plain.__func__, Mine.label.fget  # is (plain(), label())
        getattr(it, 'label')  # is ?
        it.__class__, it.__name__, Mine.other  # is (Mine, ?, ?)
        Mine.__name__, Mine.__base__, Root.__base__  # is ('Mine', Base, ?)
        Mine.__bases__, Mine.__mro__  # is ((Base, vllm.core.Pool), (Mine, Base, vllm.core.Pool))
        Mine.__subclasses__  # is method __subclasses__
        Mine[ops].__args__, Mine[ops].__origin__  # is ((vllm.ops), Mine)
        Mine[ops].__name__  # is 'Mine'
        not Mine, not it  # is (False, ?)
        it.label = 'set'
        it.label  # is 'set'
        inspect.signature(ops.same).other  # is ?
    """,
    "records": """
        class Row:
            name: str
            flag: bool = True
        row = Row('a', False)
        row.name, row.flag, Row('b').flag  # is ('a', False, True)
        (*row,), (*Row('b'),)  # is (('a', False), ('b', ?))
        name, flag = row
        name  # is 'a'
        class Plain: ...
        (*Plain(),)  # is (?, ...)
    """,
    "the members of a class": """
        class Base:
            import os
            a = 'x'
            def f(self): ...
            b = 'y'
        (*vars(Base),)  # is ('a', 'f', 'b')
        class Heir(Base): ...
        class Grandchild(Heir): ...
        class Other(Base): ...
        Base.__subclasses__()  # is [Heir, Other]
        Heir.__subclasses__()  # is [Grandchild]
        Other.__subclasses__()  # is []
    """,
}

STATEMENTS = {
    "branches": """
        x = y = 'start'
        if V < '2':
            x = z = 'old'  # it runs / guarded
        elif missing:
            x = w = 'maybe'  # it guarded / runs
        x, y  # is ('old', 'start') / ('maybe' | 'start', 'start')
        z, w  # is ('old', 'maybe')
        match (subject := missing):
            case 1: x = 'one'
            case 2: x = 'two'
        x  # is 'old' | 'one' | 'two' / 'maybe' | 'one' | 'start' | 'two'
        if lib.TYPE_CHECKING:
            y = 'declared'  # it guarded
        else:
            y = 'real'
        y  # is 'real'
        assert (asserted := 'a')
        asserted  # is 'a'
    """,
    "leaving": """
        def f():
            if hasattr(ops, 'dropped'):
                return  # it runs / skipped
            pass  # it skipped / runs
            if missing: return
            else: raise lib.Error
            pass  # it guarded
        def g():
            if missing: return
            if V < '2': raise lib.Error
            pass  # it guarded / runs
    """,
    "augmented assignments": """
        text, count, names, numbers = 'a', 1, ('a',), (1,)
        text += 'b'
        count += 1
        names += ('b',)
        numbers += ('b',)
        text, count, names, numbers  # is ('ab', ?, ('a', 'b'), (1, 'b'))
        from vllm.ops import KINDS
        KINDS += ['b']  # sets vllm.ops.KINDS
        holder = {'list': ['a'], 'dict': {'a': 'x'}}
        holder['list'] += ['b']
        holder['dict'] |= {'b': 'y'}
        holder['list'] -= ['c']
        holder['list'] += 'd'
        holder  # is {'list': ['a', 'b'], 'dict': {'a': 'x', 'b': 'y'}}
        ops.TABLE |= {'b': 1}  # sets vllm.ops.TABLE
        ops.KINDS += 1  # sets nothing
        del text, ops.same, ops.TABLE['a']  # sets vllm.ops.TABLE, vllm.ops.same
        text  # is 'ab'
    """,
    "loops": """
        text = ''
        for part in 'a', 'b', 'c':
            if part == 'b': continue
            text += part
        else:
            text += '!'
        text  # is 'ac!'
        for part in 'a', 'b', 'c':
            if part == 'b': break
        else:
            pass  # it guarded
        part  # is 'b'
        for part in ('old',) if V < '2' else ():
            text = part  # it runs / guarded
        text  # is 'ac!' | 'old' / 'ac!'
        text = 'before'
        for part in 'a', *missing:
            text = 'inside'
        text  # is 'before' | 'inside'
        while (test := 'a'):
            test = 'b'
        test  # is 'a' | 'b'
        for outer in 'a', 'b':
            for inner in 'c', 'd':
                break
            last = outer + inner
        last  # is 'bc'
    """,
    "counting": f"""
        for n in 1, 2:
            n  # is ?
        def last(numbers):
            n = 0
            for n in numbers: pass
            return n
        last({(*range(1, 13),)})  # is 12
        last({(*range(1, 14),)})  # is 0 | ?
        last((1, *missing))  # is 0 | ?
    """,
    "handlers": """
        try: ops.dropped
        except AttributeError:
            pass  # it skipped / runs
        else:
            pass  # it runs / skipped
        try: ops.dropped
        except ImportError:
            pass  # it guarded
        try: from vllm.ops import dropped
        except AttributeError:
            pass  # it guarded
        try: import vllm.legacy
        except (KeyError, ModuleNotFoundError):
            pass  # it skipped / runs
        try: x = 1
        except KeyError:
            pass  # it runs
        try: missing()
        except ImportError:
            pass  # it runs
        try:
            if missing: raise ImportError
        except ImportError:
            pass  # it runs
        try:
            try: import vllm.legacy
            except ImportError: x = 1; raise
            pass  # it runs / skipped
        except BaseException:
            pass  # it runs
        try:
            try: import vllm.legacy
            except ImportError:
                pass  # it skipped / runs
        except ImportError:
            pass  # it guarded
        try:
            try: x = 1
            except KeyError: pass
            import vllm.legacy
        except ImportError:
            pass  # it skipped / runs
        try:
            if V < '2': import vllm.legacy
        except ImportError:
            pass  # it skipped / guarded
        try: ops.__file__, vllm.__path__, lib.thing
        except AttributeError:
            pass  # it guarded
        if V < '2':
            try: missing()
            except ImportError:
                pass  # it runs / guarded
    """,
    "what a handler sees": """
        x = 'before'
        try:
            x = y = 'inside'
            missing()
        except Exception:
            x, y  # is ('before', 'inside')
        x  # is 'before' | 'inside'
        with contextlib.suppress(ImportError):
            x = 'before'
        with lib.lock(), contextlib.suppress(KeyError, ImportError):
            import vllm.legacy
            x = 'imported'  # it runs / skipped
        x  # is 'imported' / 'before'
        with lib.catching(ImportError):
            import vllm.legacy
            pass  # it runs
    """,
    "finally": """
        def f():
            try:
                if V < '2': return
            finally:
                pass  # it runs
            pass  # it guarded / runs
        def g(x):
            ops.same = print
            try: pass
            finally:
                ops.same = x  # sets nothing
            ops.same = x  # sets vllm.ops.same
    """,
    "with": """
        class Swap:
            def __init__(self, owner): self.owner = owner
            def __enter__(self): self.owner.entered = 'yes'
        class Holder: ...
        with Swap(Holder) as swap, 'text' as text, ops.same as other:
            swap, text, other, Holder.entered  # is (a Swap, 'text', ?, 'yes')
    """,
    "globals": """
        MODE, ON, LIMIT = 'start', False, 1
        def read():
            MODE  # is 'old' | 'start' | ? / 'start' | ?
            LIMIT  # is 1
            ON  # is False
        def write():
            global MODE
            if V < '2':
                MODE = 'old'
            LIMIT = 2
        global OWN
        OWN = 'a'
        OWN = 'b'
        OWN  # is 'b'
    """,
    "alternatives act in their own worlds": """
        def f():
            try: (ops if V < '2' else core).dropped
            except AttributeError:
                pass  # it skipped / runs
            else:
                pass  # it runs / skipped
            if V < '2':
                only_old = ops if missing else core
            only_old.Pool
            pass  # it runs
            try: V < '2' and ops.never
            except AttributeError: pass
            else:
                pass  # it skipped / runs
    """,
    "decorators": """
        def first(f): return lambda: 'first ' + f()
        def second(f): return lambda: 'second ' + f()
        @first
        @second
        def f(): return 'f'
        f()  # is 'first second f'
        @lib.keep
        def g(): return 'g'
        g()  # is 'g'
    """,
    "hooks of a class": """
        class Meta(type):
            def __init__(cls, name, bases, namespace, **more):
                cls.seen = name, bases, (*namespace,), more
        class Base(metaclass=Meta, flavour='a'):
            def __init_subclass__(cls, **more): cls.hooked = more
        class Mine(Base, flavour='b', **missing):
            x = 'x'
        Base.seen  # is ('Base', (), ('__init_subclass__'), {'flavour': 'a'})
        Mine.seen  # is ('Mine', (Base), ('x'), {'flavour': 'b', ...})
        Base.hooked, Mine.hooked  # is (?, {'flavour': 'b', ...})
    """,
    "undecided tests": """
        def f(x):
            if lib.is_old(V):
                pass  # it undecided
                if x:
                    pass  # it undecided
                pass  # it undecided
            else:
                pass  # it undecided
            pass  # it runs
            if lib.is_old(V) and V < '2':
                pass  # it undecided / guarded
            if V * 2:
                pass  # it undecided
            if x < V:
                pass  # it undecided
            if x(V):
                pass  # it undecided
            if x(version=V):
                pass  # it undecided
            if (x, lib.is_old(V), x or x)[x]:
                pass  # it undecided
            if 'a' in vars(lib):
                pass  # it runs
            if 'a' in vars(x):
                pass  # it runs
            if x == 1 and 'a' in core.Pool.__annotations__:
                pass  # it undecided
            if x if lib.is_old(V) else x:
                pass  # it undecided
            if V + 'a' and x:
                pass  # it runs
            if lib.is_old(V): pass
            else: return
            pass  # it undecided
        def g():
            if lib.is_old(V): return
            pass  # it undecided
        def h():
            if lib.is_old(V):
                class Inner:
                    pass  # it undecided
        def plain(): return 'a'
        def i():
            if lib.is_old(V):
                kept = 'a'
                plain()  # is 'a'
            kept  # is 'a' | undecided
            kept = 'b'
            kept  # is 'b'
            old = lib.is_old(V)
            if old:
                pass  # it undecided
    """,
    "what only some releases call": """
        def leaf():
            pass  # it runs / guarded
        def middle(): leaf()
        def top(): middle()
        def unused():
            pass  # it runs
        def ping():
            pong()  # it runs
            if V > '2': later()
        def pong():
            ping()  # it runs
        def later():
            pass  # it guarded / runs
        def twice():
            pass  # it runs
        if V < '2':
            top()
            twice()
            def made():
                pass  # it runs / guarded
            def tick():
                tock()  # it runs / guarded
            def tock():
                tick()  # it runs / guarded
        else:
            twice()
        def outside():
            if missing: made()
    """,
    "a declared function runs where its patch does": """
        from vllm_compat import *
        def helper():
            pass  # it runs / guarded
        def new(x):
            helper()  # it runs / guarded
        def also_called(x):
            pass  # it runs
        def caller(): also_called(1)
        patch = Patch('p', why='Why.', remove_when=released('>9'))
        patch.replace('vllm.ops:same', new, versions='<2')
        patch.replace('vllm.ops:edited', also_called, versions='<2')
        Patch, exists, other  # is (vllm_compat.Patch, vllm_compat.exists, ?)
    """,
}

#: A call that is not followed gives "?".
CALLS = {
    "what makes a call worth following": """
        class Holder:
            def __init__(self, value): self.value = value
        def second(a, b): return b
        def f(x):
            second(x, 'a')  # is ?
            second(1, 'a')  # is 'a'
            second(Holder(1), 'a')  # is ?
            second(x, 'vllm.ops')  # is 'vllm.ops'
            second(x, 'vllmish')  # is ?
            second(x, ops)  # is vllm.ops
            second(x, lib)  # is ?
            second(x, V)  # is '1.0.0' / '2.0.0'
            second(x, {ops: 1})  # is {vllm.ops: 1}
            second(x, [[[ops]]])  # is [[[vllm.ops]]]
            second(x, [[[[ops]]]])  # is ?
            second(x, Holder(Holder(Holder(ops))))  # is a Holder
            second(x, b=ops)  # is vllm.ops
        second(missing, 'b')  # is 'b'
    """,
    "objects are searched only so deep": """
        class Holder:
            value: object
        def second(a, b): return 'followed'
        def f(x):
            second(x, 1), second(f, x), second(f, x), second(f, x)
            second(x, [[Holder(ops)]])  # is 'followed'
            second(x, [[[Holder(ops)]]])  # is ?
            second(x, Holder([[ops]]))  # is 'followed'
            second(x, Holder([[[ops]]]))  # is ?
            second(1, Holder(f))  # is 'followed'
    """,
    "patience with code as an argument": """
        def second(a, b): return b
        def f(x):
            second(f, x), second(f, x)  # is (?, ?)
            second((f, x), 'x' if x else x)  # is 'x' | ?
            second((f, x), 'x' if x else x)  # is ?
            second(1, lib)  # is lib
            second(sys.modules[x], 'a')  # is 'a'
            second(f, x), second(f, 'b' if x else x)  # is (?, 'b' | ?)
            second(f, 'c' if x else x)  # is ?
    """,
    "what a function gives on its own": """
        def outside(x): return lib
        def target(x): return 'vllm.ops'
        def code(x): return outside
        def module(x): return sys.modules[x]
        def by_release(x): return 'a' if hasattr(ops, 'dropped') else 'b'
        def dull(x): return 'a'
        def by_version(x): return V < '9'
        def by_error(x):
            try: import vllm.legacy
            except ImportError: return 'b'
            return 'a'
        def f(x):
            outside(x), target(x), code(x), module(x)  # is (lib, 'vllm.ops', outside(), namespace)
            by_release(x)  # is 'a' / 'b'
            dull(x), by_version(x)  # is (?, True)
            by_error(x)  # is 'a' / 'b'
    """,
    "closures": """
        def make(held):
            def inner(x): return 'followed'
            return inner
        def f(x):
            plain = make(1)
            plain(x), plain(x), plain(x), plain(x)  # is ('followed', 'followed', 'followed', ?)
            make(ops)(x)  # is 'followed'
        def keep(held): return lambda: held
        keep('a')(), keep('b')()  # is ('a', 'b')
    """,
    "recursion": """
        def again(text): return text if text == 'aaa' else again(text + 'a')
        again('aa')  # is 'aaa'
        def deeper(text): return text if text == 'aaa' else deeper(text + 'a')
        deeper('a')  # is ?
    """,
    "remembered results": """
        def same(a=0, b=0): return a
        same(1), same(True), same(a=2), same(b=2)  # is (1, True, 2, 0)
        same(ops), same(core), same(('a',)), same(('b',))  # is (vllm.ops, vllm.core, ('a'), ('b'))
        def fresh(): return []
        fresh().append('a')
        fresh()  # is []
        def load():
            import vllm.legacy
        load()
        try: load()
        except ImportError:
            pass  # it skipped / runs
        def version(): return V
        if V < '2': version()
        version()  # is '1.0.0' / '2.0.0'
        class Holder:
            def __init__(self, value): self.value = value
        def get(holder): return holder.value
        holder = Holder(ops)
        get(holder)  # is vllm.ops
        holder.value = core
        get(holder)  # is vllm.core | vllm.ops
    """,
    "whether a call may raise": """
        def safe(): return 1
        def risky(): missing()
        def skipped(x): return x
        def f(x):
            safe(), risky()
            try: skipped(x)
            except ImportError:
                pass  # it runs
            try: safe()
            except ImportError:
                pass  # it guarded
            try: risky()
            except ImportError:
                pass  # it runs
    """,
    "a helper that writes is followed each time": """
        def put(name): setattr(ops, name, print)
        put('same')  # sets vllm.ops.same
        put('same')  # sets vllm.ops.same
    """,
}

PATCHES = {
    "where a name is given": """
        class Names:
            first = 'same'  # sets vllm.ops.same
            def edited(self): ...  # sets vllm.ops.edited
            second = 'widened'  # sets vllm.ops.widened
        class relaxed: ...  # sets vllm.ops.relaxed
        def names():
            yield 'relocated'  # sets vllm.ops.relocated
        for name in Names.first, Names.edited.__name__, Names.second, relaxed.__name__, *names():
            setattr(ops, name, print)
    """,
    "an import hook is tried with the names that it looks for": """
        def equal(name):
            if name == 'vllm.ops':
                sys.modules[name].same = print  # sets vllm.ops.same
        def among(name):
            if name in ('lib.ops', 'vllm.core'):
                sys.modules[name].Pool = print  # sets vllm.core.Pool
        HOOKS = {'vllm.engine': print}
        def looked_up(name, other):
            if HOOKS.get(name, other):
                sys.modules[name].step = print  # sets vllm.engine.step
        def of_an_attribute(spec):
            if spec.name == 'vllm.ops':
                sys.modules[spec.name].edited = print  # sets ?
    """,
    "a loop over all modules": """
        def by_identity():
            for module in sys.modules.values():
                if ops.same is module.alias:
                    module.alias = print  # sets vllm.ops.same
        def by_equality():
            for module in sys.modules.values():
                if module.other != ops.edited: continue
                module.other = print  # sets vllm.ops.edited
        def by_order():
            for module in sys.modules.values():
                if module.third < ops.widened:
                    module.third = print  # sets ?
    """,
    "rows stay together": """
        ROWS = {'a': ('vllm.core', 'Pool'), 'b': ('vllm.ops', 'same')}
        NUMBERS = {'a': (1, 2), 'b': (3, 4)}
        SINGLES = {'a': ('x',), 'b': ('y',)}
        def looks_up(key):
            importlib.import_module(key)
            home, name = ROWS[key]
            home + name  # is 'vllm.corePool' | 'vllm.opssame'
            if name == 'same': found = home
            else: found = 'none'
            found + name  # is 'nonePool' | 'vllm.opssame'
            again, other = ROWS[key]
            again[5:] + other[0]  # is 'coreP' | 'cores' | 'opsP' | 'opss'
        def one_after_the_other(key):
            importlib.import_module(key)
            if key:
                home, name = ROWS[key]
            pass  # it runs
            home, name = ROWS[key]
            home[5:] + name[0]  # is 'coreP' | 'opss'
        def by_release(key):
            importlib.import_module(key)
            if V < '2':
                row = ROWS[key]
            home, name = row
            pass  # it runs
        def looks_nothing_up(key):
            home, name = ROWS[key]
            home[5:] + name[0]  # is 'coreP' | 'cores' | 'opsP' | 'opss'
        def no_rows(key):
            importlib.import_module(key)
            a, b = NUMBERS[key]
            a + b  # is 3 | 5 | 7
            single = SINGLES[key]
            single[0] + single[0]  # is 'xx' | 'xy' | 'yx' | 'yy'
            row = ('a', 'b') if key else ('c',)
            row[0] + row[0]  # is 'aa' | 'ac' | 'ca' | 'cc'
    """,
}
PROGRAMS = EXPRESSIONS | STATEMENTS | CALLS | PATCHES


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_each_comment_holds(program):
    hold(program)


def test_names_from_other_modules():
    program = """
        import acme.a, acme.b as other
        from . import a
        from .a import NAME as renamed, circle, never
        from .a import *
        from .b import *
        from vllm.core import *
        from lib import *
        from acme.a import f
        acme, other, a, acme.b  # is (acme, acme.b, acme.a, acme.b)
        renamed, NAME, ONLY_A, a.ONLY_A, a.same  # is ('a', 'b', 'only', 'only', vllm.ops.same)
        Pool, Patch, circle, never, a.never  # is (vllm.core.Pool, ?, ?, ?, ?)
        (*vars(a),)  # is ('f', 'C')
        not a, a is None  # is (False, False)
        a.f.__name__, f.__name__  # is ('f', 'f')
        for name in vars(a):
            name  # is 'C' | 'f'
    """
    a = """
        from vllm.ops import *
        from .b import circle
        NAME, ONLY_A = 'a', 'only'
        def f(): ...
        class C: ...
    """
    hold(program, a=a, b="from .a import circle\nNAME = 'b'")


@pytest.mark.parametrize(("depth", "gaps"), [(40, 0), (41, 1)])
def test_helpers_are_followed_forty_deep(depth, gaps):
    chain = "".join(f"def h{n}(a): return h{n + 1}(a)\n" for n in range(1, depth))
    survey = traced(f"{chain}def h{depth}(a): return a\nh1(1)")
    assert len(set(survey.plugin.gaps)) == gaps


def test_a_lookup_gives_up_beyond_forty_alternatives():
    def table(size):
        return {f"k{n}": "same" for n in range(size)}

    hold(f"{table(40)}[missing]  # is 'same'\n{table(41)}[missing]  # is 'same' | ?")


@pytest.mark.parametrize(
    ("code", "is_kept"),
    [
        ("if 0: HERE", True),
        ("ON = 0\ndef f(x):\n if ON: HERE", True),
        ("ON = 1\ndef f(x):\n if ON: pass\n else: HERE", True),
        ("def f():\n for name in 'a', 'b':\n  if name == 'c': HERE", False),
        ("for name in 'a', 'b':\n if name == 'c': HERE", False),
        ("ON = False\nfor name in 'a', 'b':\n if ON: HERE", True),
        ("ON = 0\nfor name in 'a', 'b':\n if ON: HERE", False),
        ("from .other import ON\nfor name in 'a', 'b':\n if ON: HERE", True),
        ("try: import vllm.ops\nexcept ImportError: HERE", True),
    ],
)
def test_what_a_constant_turns_off_stays_in_sight_but_not_what_data_does(code, is_kept):
    survey = traced(code.replace("HERE", "del here"), other="ON = False")
    file = survey.plugin.files[0]
    [node] = [node for node in ast.walk(file.tree) if isinstance(node, ast.Delete)]
    assert survey.worlds_of(file, node) & (ELSEWHERE | survey.worlds.exact) == ELSEWHERE * is_kept


def test_the_reads_and_calls_that_are_left_to_judge():
    code = """\
        from vllm import ops
        import lib
        ops.same(1), lib.same(1), ops.__file__, ops.__path__
        (ops.edited if lib.x else ops.widened)(1)
        (lib.f if hasattr(ops, 'dropped') else ops.widened)(1)
        try: ops.relaxed(1)
        except TypeError: pass
        try: ops.relaxed(1)
        except AttributeError: pass
        lib.call(
            ops.same(1),
        ), ops.TABLE
    """
    survey = traced(textwrap.dedent(code))
    found = [
        (use.place.line, use.dotted.removeprefix("vllm.ops.") + "()" * bool(use.shape), n)
        for use, worlds in survey.trace.uses.items()
        for n in (0, 1)
        if worlds & exact(n)
    ]
    on_both = [(3, "same"), (3, "same()"), (4, "edited"), (4, "widened"), (6, "relaxed")]
    on_both += [(8, "relaxed()"), (10, "same"), (11, "same()"), (10, "TABLE")]
    on_one = [(5, "widened", 1), (5, "widened()", 1)]
    assert sorted(found) == sorted([*on_one, *((*use, n) for use in on_both for n in (0, 1))])


def test_the_names_under_which_an_original_is_kept():
    code = "from vllm import core, ops\nops.kept = core.same = core.also = ops.same\nops.x = 1"
    assert traced(code).trace.saved_as == {"vllm.ops.same": {"kept", "also"}}


def test_what_a_class_and_a_function_cannot_do_without():
    code = """
        def shared(self): ...
        def helper(): ...
        class Base: ...
        class Mine(Base):
            size = 1
            borrowed = shared
            @missing.setter
            def own(self): ...
        def make():
            class Inner:
                size = helper()
            return Base
    """
    needs = traced(textwrap.dedent(code)).trace.needs
    names = {
        getattr(unit, "name", ""): {getattr(other, "name", "module") for other in others}
        for unit, others in needs.items()
    }
    assert names["Mine"] == {"module", "Mine", "Base", "shared", "own"}
    assert names["make"] == {"module", "helper", "Base"}


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("if A: HERE", {"a": True}),
        ("if A: pass\nelse: HERE", {"a": False}),
        ("if A and not B: HERE", {"a": True, "b": False}),
        ("if A and B: pass\nelse: HERE", {}),
        ("if A or B: HERE", {}),
        ("if A or not B: pass\nelse: HERE", {"a": False, "b": True}),
        ("if A:\n if not B:\n  HERE", {"a": True, "b": False}),
        ("if A: raise E\nif not B:\n log()\n log()\n return\nHERE", {"a": False, "b": True}),
        ("if A:\n return\n log()\nwhile B: break\nHERE", {}),
        ("HERE\nif A: return", {}),
        ("while A: HERE", {}),
    ],
)
def test_the_attributes_that_an_object_is_tested_for(code, wanted):
    code = code.replace("A", "hasattr(x, 'a')").replace("B", "hasattr(x, 'b')")
    line = code[: code.index("HERE")].count("\n") + 1
    assert dict(attributes_tested_for(file_of("main", code), line)) == wanted


def test_a_line_leads_to_its_statement_through_every_kind_of_block():
    blocks = (
        "try:\n a\nexcept E:\n b\nelse:\n c\nfinally:\n match d:\n  case 1:\n   def e():\n    f"
    )
    file = file_of("main", blocks)
    found = {n: [type(node).__name__ for node in file.statements_at(n)] for n in (4, 5, 6, 11, 12)}
    assert found == {
        4: ["Try", "ExceptHandler", "Expr"],
        5: ["Try"],
        6: ["Try", "Expr"],
        11: ["Try", "Match", "FunctionDef", "Expr"],
        12: [],
    }
