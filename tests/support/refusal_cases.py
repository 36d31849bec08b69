"""A toy vLLM, and changes to it that are refused or accepted by the runtime and `check` alike."""

MODULES = {
    "vllm.config": """
        import dataclasses, typing
        from typing import ClassVar, Literal
        import pydantic
        from pydantic.dataclasses import dataclass

        DType = Literal["auto", "fp8"]
        Loose = Literal["a", "b"]
        def choices(kind: Loose = "a"): return typing.get_args(Loose)

        @dataclass
        class Cache:
            DEFAULT_SEQS: ClassVar[int] = 128
            BLOCK: ClassVar[int] = 16
            dtype: DType = "auto"
            seqs: int = pydantic.Field(default=DEFAULT_SEQS)
            def block(self): return self.BLOCK
            @pydantic.field_validator("seqs")
            @classmethod
            def check(cls, value): return value

        class Request(pydantic.BaseModel):
            size: int = 1

        @dataclasses.dataclass
        class Plain:
            size: int = 1
        class Derived(Plain): pass

        class Pair(typing.NamedTuple):
            left: int = 0
    """,
    "vllm.tables": """
        import logging
        TEXT = {"A": "a"}
        POOLING = {"P": "p"}
        ALL = {**TEXT}
        ALL.update(POOLING)
        LIVE = {}
        LIVE["x"] = 1
        LIVE.update(y=2)
        SAME = LIVE
        logging.getLogger("toy").debug("%s", LIVE)
        def find(name): return LIVE[name]
        BLOCK = 16
        HALF = BLOCK // 2
        LIMIT = 5
        def clip(x, limit=LIMIT): return min(x, limit)
    """,
    "vllm.warmup": """
        import ast, hashlib, inspect, textwrap
        def tree_of(fn):
            plain = getattr(fn, "fn", fn)
            return ast.parse(textwrap.dedent(inspect.getsource(plain)))
        def hash_of(fn): return hashlib.sha256(inspect.getsource(fn).encode())
        def call(fn): return fn(1)
        class Kernel:
            def __init__(self): self.tree = self.trace(self.dispatch)
            def trace(self, method): return tree_of(fn=method)
            def dispatch(self, n): return n
    """,
    "vllm.kinds": """
        import enum, inspect
        from vllm.warmup import Kernel, call, hash_of

        class Pack(Kernel):
            def dispatch(self, n): return 2 * n
        class Router:
            def dispatch(self, n): return n
        def read(n): return n
        def called(n): return n
        def use(): return inspect.getsource(read), call(called), hash_of(called)

        class Backend(enum.Enum):
            FLASH = "flash"
            def describe(self): return self.value
        class Slotted:
            __slots__ = ("size",)
        class Thing:
            def method(self): pass
            @property
            def prop(self): pass

        def __getattr__(name):
            if name == "COMPUTED": return 3
            raise AttributeError(name)
    """,
    "vllm.ops": """
        import sys, types
        sys.modules.setdefault("torch", types.ModuleType("torch"))
        def direct_register_custom_op(op_name, op_func): pass
        def all_reduce(x): return x
        direct_register_custom_op(op_name="all_reduce", op_func=all_reduce)

        class KernelInterface:
            def __init__(self, fn): self.fn = fn
            def __getitem__(self, grid): return self.fn
        triton = types.SimpleNamespace(jit=KernelInterface)
        @triton.jit
        def kernel(x): pass
    """,
}
PASS = "(lambda original: lambda *args: original(*args))"

#: What follows ``p.`` in a pack, and words of the cause.
REFUSED = {
    "replace('vllm.config:DType', int)": "into the field Cache.dtype (vllm/config.py:15)",
    "replace('vllm.config:Cache.DEFAULT_SEQS', 7)": "into the field Cache.seqs",
    "wrap('vllm.tables:TEXT')(lambda old: {**old, 'B': 'b'})": "into ALL (vllm/tables.py:5)",
    "replace('vllm.tables:POOLING', {})": "into ALL (vllm/tables.py:6)",
    "replace('vllm.tables:BLOCK', 32)": "into HALF",
    "replace('vllm.tables:BLOCK', 32); patch('q').replace('vllm.tables:HALF', 16)": "into HALF",
    "replace('vllm.tables:LIMIT', 6)": "into clip",
    "add('vllm.config:Cache.extra', 0)": "would not take this one",
    "add('vllm.config:Request.extra', None)": "would not take this one",
    "add('vllm.config:Derived.extra', 0)": "would not take this one",
    "add('vllm.config:Pair.right', 0)": "would not take this one",
    "replace('vllm.config:Plain.size', 2)": "it is a field, whose default",
    "replace('vllm.config:Derived.size', 2)": "it is a field, whose default",
    "replace('vllm.config:Request.size', 2)": "it is a field, whose default",
    "replace('vllm.config:Pair.left', 2)": "named tuple",
    "add('vllm.config:Plain.__post_init__', lambda self: 0)": "never call it",
    "replace('vllm.config:Cache.check', lambda cls, value: 0)": "pydantic validator",
    f"wrap('vllm.kinds:Pack.dispatch'){PASS}": "vllm/warmup.py:9 has its source read",
    f"wrap('vllm.kinds:read'){PASS}": "has its source read",
    "replace('vllm.kinds:Backend.FLASH', 1)": "an enum's members",
    "add('vllm.kinds:Backend.NEW', 1)": "an enum's members",
    "replace('vllm.kinds:Backend.FLASH._value_', 1)": "an enum's members",
    "replace('vllm.kinds:Slotted.size', 1)": "it is a slot",
    "replace('vllm.kinds:Slotted.__slots__', ('size', 'more'))": "read when the class was made",
    f"wrap('vllm.kinds:Thing.__new__'){PASS}": "inherits it from object",
    "replace('vllm.kinds:Thing', lambda: 0)": "it is a class and the new value is not",
    "replace('vllm.kinds:Thing.method', property(lambda self: 0))": "one of the two is a property",
    "replace('vllm.kinds:Thing.prop', staticmethod(lambda s: 0))": "one of the two is a property",
    "replace('vllm.kinds:called', 3)": "is not a function",
    "replace('vllm.kinds:called', staticmethod(lambda n: 0))": "works only in a class",
    "replace('vllm.kinds:Thing.method', 'donor:method')": "super() outside a class",
    "replace('vllm.kinds:COMPUTED', 4)": "lazy module",
    f"wrap('vllm.ops:all_reduce'){PASS}": "registered as a torch op",
    "replace('vllm.ops:kernel', lambda x: 0)": "Triton kernel",
}
#: Their look-alikes, each with an expression that is true once the change has taken effect.
ACCEPTED = {
    "replace('vllm.config:Loose', __import__('typing').Literal['c'])": "config.choices() == ('c',)",
    "replace('vllm.config:Cache.BLOCK', 32)": "config.Cache().block() == 32",
    "add('vllm.config:Cache.EXTRA', 1)": "config.Cache().EXTRA == 1",
    "add('vllm.config:Cache.extra', property(lambda self: 1))": "config.Cache().extra == 1",
    "add('vllm.kinds:Thing.extra', 1)": "kinds.Thing().extra == 1",
    "wrap('vllm.tables:LIVE')(lambda old: {**old, 'z': 3})": "tables.find('z') == tables.SAME['z']",
    "replace('vllm.tables:BLOCK', 32); p.replace('vllm.tables:HALF', 16)": "tables.HALF == 16",
    "replace('vllm.kinds:Pack.dispatch', 'donor:dispatch')": (
        "'3' in __import__('ast').unparse(kinds.Pack().tree)"
    ),
    "wrap('vllm.kinds:Router.dispatch')(lambda _: lambda s, n: 9)": "kinds.Router().dispatch(0)",
    "wrap('vllm.kinds:called')(lambda _: lambda n: 9)": "kinds.call(kinds.called) == 9",
    "replace('vllm.kinds:Backend.describe', lambda self: 9)": "kinds.Backend.FLASH.describe() == 9",
    "add('vllm.kinds:Backend.extra', lambda self: 9)": "kinds.Backend.FLASH.extra() == 9",
}
DONOR = "def dispatch(self, n): return 3 * n\ndef method(self): super().method()"
