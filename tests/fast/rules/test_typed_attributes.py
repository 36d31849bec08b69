from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

BARE = "class C:\n def run(self): ...\n"
OLD = BARE + " def __init__(self):\n  self.size = 1\n"
FIELDS = "from dataclasses import dataclass\n@dataclass\nclass C:\n a: int\n"
CONFIG = "class CacheConfig:\n {}\nclass VllmConfig:\n cache_config: CacheConfig"
FORWARDS = "class C:\n def {}(self): ...\n def __getattr__(self, name): ...\nplatform: C"
LAYER = "import torch\nclass C(torch.nn.Module)"
ITEM = "class Item:\n name: str\nclass Other: ...\n"


def using(*lines, top=""):
    body = "".join(f"\n    {line}" for line in lines)
    return f"from vllm.m import C\n{top}\ndef new(c: C = None, *args, **kwargs):{body}"


def setting(*lines):
    return "class Sub(C):\n def __init__(self):" + "".join(f"\n  {line}" for line in lines)


def holding(annotation):
    return f"from typing import *\n{ITEM}class C:\n items: {annotation}"


def based_on(library, base, field):
    return f"import {library}\nclass C({library}.{base}):\n {field}: int"


OTHER = "class D: ...\nsize = 0\n"
HEIR = "class D(C):\n    "

QUEUE = "class C:\n def __init__(self):\n  self.odd_queue = []\n"
FILLED = "\n    def fill(self):\n        if self.share is None:\n            self.share = 1"


def untyped(name, code, verdict="missing", before=QUEUE, after=BARE, **more):
    return Upgrade(name, before, after, f"def new(x=None, *a, **k):\n    {code}", verdict, **more)


def setting_is(name, new, old="0.9", code="2 * x.cache_config.share", verdict="ok"):
    text = "class CacheConfig:\n    share: float | None = {}"
    before, after = ({"config.cache": text.format(default)} for default in (old, new))
    code += "  # here" * (verdict != "ok")
    return untyped(f"a setting is {name}", code, verdict, before, after)


MOVES = {"m": "", "n": BARE}
#: Each gives `C` from ``vllm.m`` on the base, and from ``vllm.n`` on the target.
IMPORTS = [
    "try:\n    from vllm.m import C\nexcept ImportError:\n    from vllm.n import C",
    "try:\n    from vllm.n import C\nexcept ImportError:\n    from vllm.m import C as C",
    "from importlib.metadata import version\n"
    "if version('vllm') < '0.2':\n    from vllm.m import C\nelse:\n    from vllm.n import C",
]
HEIR_READS = "\nclass Sub(C):\n    def go(self): return self.size  # here\ndef new(*a, **k): Sub()"
LONG = " def total(self): return sum(item.size for item in self.items if item is not None)\n"
PAIR = "from typing import NamedTuple\nclass P(NamedTuple):\n a: int\n{}class C:\n pair: P"


RAISES = "else: raise KeyError"
FLAG = """
class Own:
    def __init__(self, c: C): self.is_old = {}
    def go(self, c: C):
        if self.is_old: c.size{}
"""


def sealed(option):
    return FIELDS.replace("@dataclass", f"class A: ...\n@dataclass({option}=True)")


def narrowed(code, verdict="missing", after=BARE):
    return Upgrade(code, OLD, after, using("x = args[0].x", *code.split("\n")), verdict)


CASES = [
    *(
        Upgrade(" ".join(lines), OLD, BARE, using(*lines), verdict)
        for *lines, verdict in [
            ("assert hasattr(c, 'size')  # here", "missing"),
            ("if not hasattr(c, 'size'):  # here", "    raise KeyError", "missing"),
            (
                "if hasattr(c, 'z'): pass",
                "elif hasattr(c, 'size'):  # here",
                "    pass",
                RAISES,
                "missing",
            ),
            ("if hasattr(c, 'run'): pass", "elif hasattr(c, 'size'): pass", RAISES, "ok"),
            ("if hasattr(c, 'size'): pass", "elif args: pass", RAISES, "ok"),
            ("if hasattr(c, 'size'): pass", "else: pass", "ok"),
            ("if hasattr(c, 'run'): pass", "else: c.size", "ok"),
        ]
    ),
    *(
        Upgrade(
            f"a flag holds {test}", OLD, BARE, using("Own(c)", top=FLAG.format(test, mark)), verdict
        )
        for test, mark, verdict in [
            ("hasattr(c, 'size')", "", "ok"),
            ("hasattr(c, 'run')", "  # here", "missing"),
        ]
    ),
    *(
        Upgrade(f"it is {name}", before, after, using("c.mine = 1" + mark), verdict)
        for name, before, after, mark, verdict in [
            ("given slots", FIELDS, sealed("slots"), "  # here", "signature"),
            ("frozen", FIELDS, sealed("frozen"), "  # here", "signature"),
            ("given __slots__", BARE, "class C:\n    __slots__ = ()", "  # here", "signature"),
            (
                "slotted, and its base is not",
                FIELDS,
                sealed("slots").replace("C:", "C(A):"),
                "",
                "ok",
            ),
            ("as frozen as it was", sealed("frozen"), sealed("frozen") + " b: int", "", "ok"),
        ]
    ),
    Upgrade(
        "it is given slots, and may be of the plugin's subclass",
        FIELDS,
        sealed("slots"),
        using("c.mine = 1", top="class Sub(C):\n    mine = 0"),
        "ok",
    ),
    Upgrade(
        "a table that the plugin adds to became a tuple",
        "KINDS = ['a']\nclass C: ...",
        "KINDS = ('a',)\nclass C: ...",
        using("vllm.m.KINDS.append('b')  # here", top="import vllm.m"),
        "signature",
    ),
    Upgrade(
        "a base is no longer generic",
        "from typing import Generic, TypeVar\nT = TypeVar('T')\nclass C(Generic[T]): ...",
        "class C: ...",
        using("pass", top="class Sub(C[int]): ...  # here"),
        "signature",
    ),
    *(Upgrade(top, {"m": OLD, "n": ""}, MOVES, top + HEIR_READS, "missing") for top in IMPORTS),
    Upgrade(
        "its class has moved, and only type checkers import it",
        OLD + LONG,
        {"m": "", "n": BARE + LONG},
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from vllm.m import C\n"
        "def new(c: 'C' = None, *a, **k):\n    c.size  # here",
        "missing",
    ),
    narrowed("if isinstance(x, C): x.size  # here"),
    narrowed("assert isinstance(x.y, (C, int))\nx.y.size  # here"),
    narrowed("match x:\n    case C(): x.size  # here"),
    narrowed("if isinstance(x, C): x.size = 1  # here"),
    narrowed("if isinstance(x, C): x.run()", "ok"),
    narrowed("if isinstance(x, C): return\nx.size", "ok"),
    narrowed("if isinstance(x, C): x.size = 1\ndef later(c: C): c.size", "ok"),
    narrowed("if isinstance(x, C): x.size", "ok", "class B:\n size = 1\nclass C(B): ..."),
    Upgrade("dir() is asked", OLD, BARE, using("if 'size' in dir(c): c.size"), "ok"),
    Upgrade("a helper is asked", OLD, BARE, using("if args[0](c, 'size'): c.size"), "ok"),
    Upgrade("a dict is asked", OLD, BARE, using("if 'size' in kwargs: c.size  # here"), "missing"),
    *(
        Upgrade(f"under {test}", OLD + " other = 1", BARE, using(f"if {test}:", use), verdict)
        for test, use, verdict in [
            ("hasattr(c, 'other')", "    c.size", "ok"),
            ("not hasattr(c, 'other')", "    c.size  # here", "missing"),
        ]
    ),
    Upgrade(
        "a named tuple has grown",
        PAIR.format(""),
        PAIR.format(" b: int = 0\n"),
        using("(a,) = c.pair  # here", "c.pair.a, c.pair[0]"),
        "signature",
        finding={"change": "vllm.m:P has another shape"},
    ),
    Upgrade("it never fitted", *[PAIR.format(" b: int\n")] * 2, using("(a,) = c.pair"), "ok"),
    Upgrade(
        "its class is no longer iterable",
        BARE + " def __iter__(self): yield 1",
        BARE,
        using("for x in c: pass  # here"),
        "signature",
    ),
    Upgrade(
        "a property with no annotation became a method",
        BARE + " @property\n def size(self): return 1",
        BARE + " def size(self): return 1",
        using("return c.size + 1  # here"),
        "signature",
        finding={"detail": "is now a plain function, and was a property"},
    ),
    Upgrade(
        "it is gone",
        OLD,
        BARE,
        using("print(c.size)  # here", "c.size += 1  # here", "del c.size  # here"),
        "missing",
        finding={
            "contact": "attribute",
            "kind": "crash",
            "change": "vllm.m:C.size is gone",
            "detail": "`C` has lost `size`, so using it raises AttributeError",
            "next_step": "Find its successor",
        },
    ),
    Upgrade("it stays", OLD, OLD + " x = 1", using("return c.size"), "ok"),
    Upgrade("vLLM never had it", BARE, BARE + " x = 1", using("return c.size"), "ok"),
    Upgrade(
        "it moves to a base class",
        OLD,
        "class B:\n size = 1\nclass C(B): ...",
        using("return c.size"),
        "ok",
    ),
    Upgrade(
        "it moves to a subclass, which the object may be",
        OLD,
        BARE + "class D(C):\n    size: int",
        using("return c.size"),
        "ok",
    ),
    Upgrade(
        "through self in a subclass",
        OLD,
        BARE + "class D(C):\n    size: int",
        using("Sub().go()", top="class Sub(C):\n    def go(self):\n        self.size  # here"),
        "missing",
    ),
    Upgrade(
        "through self in a patch",
        OLD,
        BARE,
        "def new(self):\n    return self.size  # here",
        "missing",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "through self in a wrapper",
        OLD,
        BARE,
        "def new(original):\n def run(self):\n  original(self), self.size  # here\n return run",
        "missing",
        target="vllm.m:C.run",
        action="wrap",
    ),
    Upgrade(
        "a chain from a parameter that is known by its name",
        {"config": CONFIG.format("size: int")},
        {"config": CONFIG.format("pass")},
        "def new(vllm_config=None, *a, **k):\n c = vllm_config.cache_config\n c.size  # here",
        "missing",
        finding={"change": "vllm.config:CacheConfig.size is gone"},
    ),
    *(
        Upgrade(
            f"the base class is {library}'s",
            based_on(library, base, "size"),
            based_on(library, base, "other"),
            using("return c.size  # here"),
            "missing",
        )
        for library, base in [
            ("torch", "nn.Module"),
            ("pydantic", "BaseModel"),
            ("msgspec", "Struct"),
        ]
    ),
    Upgrade(
        "it is named to replace or getattr",
        FIELDS + " b: int",
        FIELDS,
        using(
            "replace(c, a=1, b=2)  # here",
            "replace(c, a=1)",
            "getattr(c, 'b')  # here",
            "getattr(c, 'b', 0)  # here",
            top="from dataclasses import replace",
        ),
        "missing",
    ),
    Upgrade(
        "a store that nothing reads",
        OLD,
        BARE,
        using("c.size = 2  # here", "return c.size"),
        "missing",
        finding={"kind": "no-op", "detail": "so vLLM no longer reads the value"},
    ),
    Upgrade(
        "a subclass sets it for its parent's sake",
        OLD,
        BARE,
        using(
            "Sub()",
            top=setting(
                "super().__init__()", "self.own = 1", "self.size = len(())", "self.size = 2  # here"
            ),
        ),
        "missing",
        finding={"kind": "no-op", "change": "vllm.m:C.size is gone"},
    ),
    Upgrade(
        "or for another file's",
        OLD,
        BARE,
        using("Sub()", top="from . import user\n" + setting("super().__init__()", "self.size = 2")),
        "ok",
        files={"user": "def size_of(thing):\n    return thing.size"},
    ),
    Upgrade(
        "a copied constructor sets it",
        OLD,
        BARE,
        using("Sub()", top=setting("self.size = 2")),
        "ok",
    ),
    Upgrade(
        "the object forwards what it lacks",
        FORWARDS.format("seed"),
        FORWARDS.format("other"),
        "from vllm.m import platform\ndef new(*args, **kwargs):\n    platform.seed()  # here",
        "missing",
        finding={"change": "vllm.m:C.seed"},
    ),
    Upgrade(
        "its class is gone, which the import shows",
        "class C:\n size = 1",
        "",
        "from vllm.m import C  # here\ndef new(*args, **kwargs):\n    return C.size",
        "missing",
    ),
    Upgrade(
        "a store to what is now a property",
        OLD,
        BARE + " @property\n def size(self) -> int: ...",
        using("c.size = 2  # here", "return c.size"),
        "signature",
        finding={"change": "vllm.m:C.size can no longer be assigned"},
    ),
    Upgrade(
        "the patch keeps the attribute itself",
        OLD,
        BARE,
        "from vllm.m import C\n"
        "def size_of(c: C):\n    return c.size\n"
        "def new(self):\n    self.size = 2\n    return size_of(self)",
        "ok",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "it reads it before it sets it",
        OLD,
        BARE,
        "def new(self):\n    last = self.size  # here\n    self.size = last + 1",
        "missing",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "a subclass of the plugin's has it",
        OLD,
        BARE,
        using("return c.size", top="class Own(C):\n    size = 1"),
        "ok",
    ),
    Upgrade(
        "the plugin puts an object of its own there",
        holding("Item"),
        holding("Item").replace("name", "title"),
        using(
            "return c.items.name",
            top="class Own:\n name = ''\nclass Sub(C):\n def go(self):\n  self.items = Own()",
        ),
        "ok",
    ),
    Upgrade(
        "or one of vLLM's, as it may choose",
        holding("Item"),
        holding("Item").replace("name", "title"),
        using(
            "return c.items.name  # here",
            top="class O:\n name = 1\n def go(self):\n  self.items = O()\n  self.items = Item()",
        ),
        "missing",
    ),
    Upgrade(
        "it is now a buffer",
        OLD,
        BARE + " def __init__(self):\n  self.register_buffer('size', None)",
        using("return c.size"),
        "ok",
    ),
    Upgrade(
        "a helper of vLLM's now sets it",
        OLD.replace("class C", LAYER),
        {"m": BARE.replace("class C", LAYER), "helper": "def prepare(layer):\n    layer.size = 1"},
        using("return c.size"),
        "ok",
    ),
    Upgrade(
        "the object is asked first",
        OLD,
        BARE + " count = 1",
        using(
            "if getattr(c, 'size', 0):",
            "    c.size = 0",
            "hasattr(c, 'size') and c.size",
            "c.count if hasattr(c, 'count') else c.size",
            "count = getattr(c, 'count', None)",
            "if count is not None:",
            "    return count",
            "return c.size",
        ),
        "ok",
    ),
    Upgrade(
        "it is asked about something else",
        OLD,
        BARE,
        using("if getattr(c, 'run', None):", "    return c.size  # here"),
        "missing",
    ),
    Upgrade(
        "a version guard",
        OLD,
        BARE,
        using("return c.size if vllm.__version__ == '0.1.0' else 1", top="import vllm"),
        "ok",
    ),
    Upgrade(
        "the error is caught",
        OLD,
        BARE,
        using("try:", "    return c.size", "except AttributeError:", "    return 1"),
        "ok",
    ),
    Upgrade(
        "a catch-all is a guard only around a few statements",
        OLD,
        BARE,
        using(
            *("try:", "    c.size", "except Exception:", "    pass"),
            *("try:", *["    print()"] * 12, "    c.size", "except AttributeError:", "    pass"),
            *("try:", *["    print()"] * 12, "    c.size  # here", "except Exception:", "    pass"),
        ),
        "missing",
    ),
    Upgrade(
        "a list becomes one object",
        holding("list[Item]"),
        holding("Item"),
        using("for item in c.items:  # here", "    print(item.name)", "print(c.items)"),
        "signature",
        finding={
            "change": "vllm.m:C.items is now `Item`, and was `list[Item]`",
            "detail": "`C.items` is now `Item`, and was `list[Item]`: the code iterates",
        },
    ),
    Upgrade(
        "it is handled in either shape",
        holding("list[Item]"),
        holding("Item"),
        using("if isinstance(c.items, list):", "    return c.items[0]", "return c.items"),
        "ok",
    ),
    Upgrade(
        "it holds another class",
        holding("list[Item]"),
        holding("list[Other]"),
        using("first = c.items[0]", "return first.name  # here"),
        "signature",
        finding={"change": "vllm.m:C.items is now `list[Other]`", "detail": "it has no `name`"},
    ),
    Upgrade(
        "a list is annotated as a sequence",
        holding("list[Item]"),
        holding("Sequence[Item]"),
        using("c.items.append(args[0])"),
        "ok",
    ),
    Upgrade(
        "a method becomes a property",
        "class C:\n def size(self) -> int: ...",
        "class C:\n @property\n def size(self) -> int: ...",
        using("return c.size()  # here"),
        "signature",
        finding={"change": "vllm.m:C.size is now `int`, and was a function"},
    ),
    Upgrade(
        "a class becomes a function",
        BARE,
        "def C(): ...",
        "from vllm.m import C\n"
        "class Sub(C): ...  # here\n"
        "def new(*args, **kwargs):\n"
        "    isinstance(args, (int, C))  # here\n"
        "    C.run  # here\n"
        "    return C()",
        "signature",
        finding={"change": "vllm.m:C is now a function, and was a class"},
    ),
    Upgrade(
        "the plugin tests for that",
        BARE,
        "def C(): ...",
        "from vllm.m import C\n"
        "if not isinstance(C, type):\n"
        "    C = dict\n"
        "class Sub(C): ...\n"
        "def new(*args, **kwargs): ...",
        "ok",
    ),
    Upgrade(
        "it is read in an f-string",
        OLD,
        BARE,
        using("print(f'a {args}, '", "      f'b {c.size}')  # here"),
        "missing",
    ),
    Upgrade(
        "an object without a type is named after the class",
        {"m": BARE, "config": CONFIG.format("size: int")},
        {"m": BARE, "config": CONFIG.format("other: int")},
        using(
            "print(args[0].cache_config.size)  # here",
            "print(args[0].cache_config.never_there, args[0].config.size)",
            "print(Own().cache_config.size)",
            top="class Sized:\n size: int\nclass Own:\n cache_config: Sized",
        ),
        "missing",
        finding={"change": "vllm.config:CacheConfig.size is gone"},
    ),
    Upgrade(
        "a helper gives layers an attribute of that name, and this is none",
        OLD,
        BARE + "def prepare(layer): layer.size = 1",
        using("print(c.size)  # here"),
        "missing",
    ),
    Upgrade(
        "a parameter is named after a class that the plugin never imports",
        {"m": BARE, "dp": "class DPMetadata:\n size: int"},
        {"m": BARE, "dp": "class DPMetadata: ..."},
        "def new(dp_metadata=None, *args, **kwargs):\n    return dp_metadata.size  # here",
        "missing",
    ),
    Upgrade(
        "the plugin has a class of that name",
        {"m": BARE, "dp": "class DPMetadata:\n size: int"},
        {"m": BARE, "dp": "class DPMetadata: ..."},
        "class DPMetadata: ...\ndef new(dp_metadata=None, *args, **kwargs):\n"
        "    return dp_metadata.size, DPMetadata",
        "ok",
    ),
    Upgrade(
        "the plugin puts it on another class",
        *(OLD + OTHER, BARE + OTHER, using("return c.size"), "missing"),
        assignment="vllm.m.D.size = property(lambda self: 1)",
        scanned="ok",
    ),
    Upgrade(
        "or only on a module",
        *(OLD + OTHER, BARE + OTHER, using("return c.size  # here"), "missing"),
        assignment="vllm.m.size = 1",
    ),
    Upgrade(
        "a method is renamed",
        *[f"class C:\n def {name}(self): return sorted(self.a)[0]" for name in ("low", "least")],
        using("return c.low()  # here"),
        "missing",
        finding={"moved_to": "vllm.m:C.least", "change": "vllm.m:C.low was renamed"},
    ),
    Upgrade(
        "an object that is only known by its name is set",
        CONFIG.format("size: int"),
        CONFIG.format("..."),
        "def new(a=None, *args, **kwargs):\n    a.cache_config.size = 1  # here",
        "missing",
        finding={"kind": "no-op"},
    ),
    Upgrade(
        "only a subclass had it",
        BARE + HEIR + "size: int",
        BARE + HEIR + "count: int",
        using("return c.size  # here"),
        "missing",
        finding={"change": "vllm.m:D.size is gone"},
    ),
    Upgrade(
        "another subclass has it now",
        BARE + HEIR + "size: int",
        BARE + HEIR + "count: int\nclass E(C):\n    size: int",
        using("return c.size"),
        "ok",
    ),
    Upgrade(
        "it survives as a subclass's optional field",
        OLD,
        BARE + HEIR + "size: int | None = None\n",
        using("return c.size  # here"),
        "missing",
    ),
    Upgrade(
        "another class of the plugin's keeps a namesake under the same attribute",
        OLD,
        BARE,
        using(
            "A(), B()",
            top="class Sub(C): ...\nclass Own:\n size = 1\n"
            "class A:\n def __init__(self):\n  self.part = Own()\n"
            "class B:\n def __init__(self):\n  self.part = Sub()\n  self.part.size  # here",
        ),
        "missing",
    ),
    Upgrade(
        "the holder's base class is gone too",
        {"m": CONFIG.format("size: int"), "n": "class Mixin: ..."},
        {"m": CONFIG.format("..."), "n": ""},
        "from vllm.m import CacheConfig\nfrom vllm.n import Mixin  # here\nclass Own(Mixin):\n"
        " def __init__(self, given: CacheConfig):\n  self.cache_config = given\n"
        " def go(self):\n  return self.cache_config.size  # here\ndef new(*a, **k): Own",
        "missing",
    ),
    untyped(
        "no class has it any more, so the object's type does not matter",
        "print(x.odd_queue, x[0].odd_queue)  # here",
        finding={"detail": "`odd_queue` is gone: no class of vLLM's has it any more"},
    ),
    untyped("it is read before it is set", "if x.odd_queue:  # here\n        x.odd_queue = []"),
    untyped("it is set first", "x.odd_queue = []\n    return x.odd_queue", "ok"),
    untyped("another class has it", "x.odd_queue", "ok", after=BARE + "class D:\n odd_queue: list"),
    untyped("the plugin has it", "x.odd_queue\nclass Own:\n odd_queue: list", "ok"),
    untyped("as a method", "x.odd_queue\nclass Own:\n def odd_queue(self): ...", "ok"),
    untyped("as a flag", "x.add_argument('--odd-queue'), x.odd_queue", "ok"),
    untyped("its class went with it", "x.odd_queue", "ok", after="class D: ..."),
    untyped("by name", "setattr(x, 'odd_queue', 1), x.odd_queue", "ok"),
    untyped("in a namespace", "types.SimpleNamespace(odd_queue=1), x.odd_queue", "ok"),
    untyped("it is taken from another library", "jax.odd_queue\nimport jax", "ok"),
    untyped("it is asked for first", "hasattr(x, 'odd_queue') and x.odd_queue", "ok"),
    untyped(
        "its class only extended another library's",
        *("x.odd_queue", "ok"),
        before="import transformers\n" + QUEUE.replace("C:", "C(transformers.Config):"),
    ),
    untyped(
        "a copy of another library has it too",
        *("x.odd_queue", "ok"),
        before={"m": QUEUE, "transformers_utils.own": QUEUE},
    ),
    Upgrade(
        "through self in a mixin",
        OLD,
        BARE,
        using(
            "Sub", top="class Mixin:\n def go(self):\n  self.size  # here\nclass Sub(Mixin, C): ..."
        ),
        "missing",
    ),
    Upgrade(
        "the mixin has it itself",
        OLD,
        BARE,
        using(
            "Sub", top="class Mixin:\n size = 1\n def go(self): self.size\nclass Sub(Mixin, C): ..."
        ),
        "ok",
    ),
    Upgrade(
        "a variable of one word spells its class",
        *(text.replace("C:", "Pool:") for text in (OLD, BARE)),
        "def new(pool=None, *args, **kwargs):\n    return pool.size  # here",
        "missing",
    ),
    Upgrade(
        "a field is now only an argument of the constructor",
        FIELDS + " b: int",
        "from dataclasses import InitVar\n" + FIELDS + " b: InitVar[int]",
        using("return c.b  # here"),
        "missing",
    ),
    Upgrade(
        "a config's subclass only mirrors the field",
        *(CONFIG.format(it) for it in ("size: int", "pass")),
        "from vllm.m import *\nclass Own(CacheConfig):\n"
        " def __init__(self):\n  self.size = len(self)\n"
        "def new(c: CacheConfig = None, *args, **kwargs):\n    return c.size  # here",
        "missing",
    ),
    Upgrade(
        "a class pattern meets a function",
        BARE,
        "def C(): ...",
        "from vllm.m import C\ndef new(x=None, *a, **k):\n match x:\n  case C(): ...  # here",
        "signature",
    ),
    *(
        Upgrade(
            f"a string became {name}",
            "class C:\n mode: str",
            f"from enum import *\nclass Mode({bases}):\n FAST = 'fast'\nclass C:\n mode: Mode",
            using(*(f"c.mode {test}{mark}" for test in ("== 'fast'", "in ('fast', 'slow')"))),
            "signature" if mark else "ok",
        )
        for name, bases, mark in [("an enum", "Enum", "  # here"), ("one of str", "str, Enum", "")]
    ),
    setting_is("left at None", "None", verdict="signature"),
    setting_is("None by way of a Field", "Field(default=None)", verdict="signature"),
    setting_is("None, and is filled in later", "None" + FILLED),
    setting_is("None, and in a table of defaults", 'None\nLEVELS = {\n    "share": 1,\n}'),
    setting_is("no longer filled in", "None", old="None" + FILLED, verdict="signature"),
    setting_is("None, as it was", "None\nmore = 1", old="None"),
    setting_is("None, which the code expects", "None", code="2 * (x.cache_config.share or 1)"),
    setting_is("None, as is the class's", "None", code="x.cache_config.share == Default.share"),
    setting_is("None, and only kept", "None", code="{'a': x.cache_config.share}"),
    setting_is("None, and only handed on", "None", code="print(x.cache_config.share)"),
]
