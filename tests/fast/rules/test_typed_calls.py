from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

NARROW = "class C:\n def run(self, a): ..."
WIDER = "class C:\n def run(self, a, b): ..."
FIELDS = "from dataclasses import dataclass\n@dataclass\nclass C:\n a: int\n"
LAYER = (
    "import torch\nclass C(torch.nn.Module):\n @torch.inference_mode()\n def forward(self, {}): ..."
)
KERNEL = "import triton\n@triton.jit\ndef C({}): ..."


def using(*lines, top=""):
    body = "".join(f"\n    {line}" for line in lines)
    return f"from vllm.m import C\n{top}\ndef new(c: C = None, *args, **kwargs):{body}"


def taking(annotation):
    return f"from typing import *\nimport torch\nclass C:\n def run(self, a: {annotation}): ..."


def returning(annotation, body="..."):
    arrow = f" -> {annotation}" if annotation else ""
    return f"import torch\nclass C:\n def run(self){arrow}:\n  {body}"


def subclass(call):
    return f"class Sub(C):\n    def go(self):\n        {call}"


SPARE = "from vllm.m import f\ndef new(*args, **kwargs):\n    f(1, fast=True, **kwargs)"
GATHERS = "class C:\n    def gather(self) -> {}: ..."
KEEPS = (
    "from vllm.m import C\nclass Sub(C):\n    def go(self, sink):\n        got = self.gather(){}\n"
    "        {}\ndef new(*args, **kwargs): Sub()"
)

HANDS_ON = "class Sub(C):\n def __init__(self, **more):\n  {}\n  super().__init__(**more)"

IS_OLD = "import vllm\nis_old = vllm.__version__ == '0.1.0'"
HERE = "  # here"
LATER = ["if not is_old:", "    c.run(1, z=2)" + HERE]
EITHER = "c.run(1, **({{}} if is_old else {{'{}': 2}}))"


CASES = [
    Upgrade(
        "a dataclass of the plugin's is built with a side for each release",
        FIELDS + " old: int",
        FIELDS + " fresh: int",
        using(
            "Sub(a=1, **({'old': 1} if is_old else {}))  # here",
            top=f"{IS_OLD}\nimport dataclasses\n@dataclasses.dataclass\nclass Sub(C): ...",
        ),
        "signature",
    ),
    Upgrade(
        "a function's one value became a tuple",
        "def f(a): return a",
        "def f(a): return a, 1",
        "from vllm.m import f\ndef new(*args, **kwargs):\n    got = f(1)  # here\n    args[0](got)",
        "signature",
    ),
    *(
        Upgrade(" ".join(lines), NARROW, WIDER, using(*lines), verdict)
        for *lines, verdict in [
            ("try: c.run(1, 2)", "except TypeError: c.run(1)", "ok"),
            ("try: c.run(1, z=2)", "except TypeError: c.run(1)  # here", "signature"),
            ("if not args[0].takes(c.run, 'b'): c.run(1)", "ok"),
            ("if not args[0].takes(c.other, 'b'): c.run(1)  # here", "signature"),
        ]
    ),
    Upgrade(
        "a function of vLLM's has the name of a tensor's method",
        "def split(a): return a, a",
        "def split(a): return a, a, a",
        "from vllm import m\ndef new(*args, **kwargs):\n    a, b = m.split(1)  # here",
        "signature",
    ),
    Upgrade(
        "only isinstance gives the object a type",
        NARROW,
        WIDER,
        using("x = args[0].x", "if isinstance(x, C): x.run(1)  # here", "x.run(1)"),
        "signature",
    ),
    Upgrade(
        "a fallback imports the class",
        {"m": "class C:\n def __init__(self, a=0): ...", "n": ""},
        {"m": "", "n": "class C:\n def __init__(self): ..."},
        "try:\n    from vllm.m import C\nexcept ImportError:\n    from vllm.n import C\n"
        "def new(*args, **kwargs):\n    C(a=1)  # here",
        "signature",
    ),
    Upgrade(
        "a method with no annotation became async",
        NARROW,
        NARROW.replace("def", "async def"),
        using("c.run(1)  # here"),
        "signature",
        finding={"change": "vllm.m:C.run is now async, and was a plain function"},
    ),
    Upgrade(
        "a method gains a required parameter",
        NARROW,
        WIDER,
        using("c.run(1)  # here"),
        "signature",
        finding={
            "contact": "call",
            "change": "vllm.m:C.run gained `b`",
            "detail": "the call does not pass `b`, and so raises TypeError",
            "next_step": "Pass what upstream now takes.",
            "on_base": False,
        },
    ),
    Upgrade("an optional one", NARROW, WIDER.replace("b)", "b=0)"), using("c.run(1)"), "ok"),
    Upgrade(
        "it loses one",
        WIDER,
        NARROW,
        using("c.run(1, len(args))  # here", "c.run(1, b=2, **kwargs)  # here"),
        "signature",
        finding={"detail": "the call passes 1 too many by position"},
    ),
    Upgrade(
        "an argument is now given twice",
        WIDER,
        "class C:\n def run(self, b, a=0): ...",
        using("c.run(1, b=2)  # here"),
        "signature",
        finding={"detail": "passes `b` twice"},
    ),
    Upgrade("the rest is unpacked", NARROW, WIDER, using("c.run(*args)", "c.run(**kwargs)"), "ok"),
    Upgrade(
        "what is unpacked cannot fill it",
        NARROW,
        "class C:\n def run(self, a, *, b): ...",
        using("c.run(*args)  # here", "c.run(1, **kwargs)"),
        "signature",
    ),
    Upgrade("it never bound, but a subclass may", WIDER, WIDER, using("c.run(1)"), "ok"),
    Upgrade(
        "through super()",
        NARROW,
        WIDER,
        using("Sub().go()", top=subclass("super().run(1)  # here")),
        "signature",
    ),
    Upgrade(
        "through super(), and it never bound",
        WIDER,
        WIDER,
        using("Sub().go()", top=subclass("super().run(1)")),
        "signature",
        finding={"on_base": True, "change": "is called in a way that does not fit"},
    ),
    Upgrade(
        "an inherited constructor",
        "class C:\n def __init__(self, a): ...",
        "class C:\n def __init__(self, a, b): ...",
        using("Sub(1)  # here", top="class Mid(C): ...\nclass Sub(Mid): ..."),
        "signature",
        finding={"change": "vllm.m:C.__init__ gained `b`"},
    ),
    Upgrade(
        "a dict that is written out",
        FIELDS + " b: int",
        FIELDS,
        using("given = {'b': 2}", "given['a'] = 1", "C(**given)  # here"),
        "signature",
        finding={"detail": "passes `b` by name"},
    ),
    Upgrade(
        "a dict that lacks a key",
        FIELDS,
        FIELDS + " b: int",
        using("C(**dict(a=1))  # here", "given = {'a': 1}", "given.update(kwargs)", "C(**given)"),
        "signature",
    ),
    Upgrade(
        "a dict that loses its key",
        FIELDS + " b: int = 0",
        FIELDS,
        using("given = {'a': 1, 'b': 2}", "given.pop('b')", "C(**given)"),
        "ok",
    ),
    Upgrade(
        "a positional argument lands elsewhere",
        "class C:\n def run(self, a, b=0): ...",
        "class C:\n def run(self, a, c=0, b=0): ...",
        using("c.run(1, 2)  # here", "c.run(1, b=2)"),
        "signature",
        finding={"detail": "the argument for `b` now lands in `c`", "next_step": "by name"},
    ),
    Upgrade("it is only renamed", WIDER, WIDER.replace("b)", "c)"), using("c.run(1, 2)"), "ok"),
    Upgrade(
        "code that only the new release runs",
        "class C:\n def run(self, a, b=0): ...",
        "class C:\n def run(self, a, c=0, b=0): ...",
        using("if vllm.__version__ != '0.1.0':", "    c.run(1, 2)", top="import vllm"),
        "ok",
    ),
    Upgrade(
        "a layer is called",
        LAYER.format("a"),
        LAYER.format("a, b"),
        using("c(1)  # here"),
        "signature",
        finding={"change": "vllm.m:C.forward gained `b`"},
    ),
    Upgrade(
        "a kernel is launched",
        KERNEL.format("a"),
        KERNEL.format("a, b"),
        "from vllm.m import C\ndef new(*args, **kwargs):\n    C[(1,)](1, num_warps=4)  # here",
        "signature",
    ),
    Upgrade(
        "a type is no longer accepted",
        taking("str | list[int]"),
        taking("list[int]"),
        using(
            "c.run('x')  # here",
            "c.run([1])",
            "c.run(kwargs['processor'].ids)",
            "c.run(a=args[0].processor.image_token)",
            "tokenizer = args[0]",
            "c.run(a=tokenizer.eos_token)  # here",
        ),
        "signature",
        finding={"change": "vllm.m:C.run now takes `list[int]` for `a`", "detail": "passes `"},
    ),
    Upgrade(
        "a value is no longer accepted",
        taking("Literal['x', 'y']"),
        taking("Literal['x']"),
        using("c.run('y')  # here", "c.run('x')", "c.run(str(args))"),
        "signature",
    ),
    Upgrade(
        "a callback is given fewer arguments",
        taking("Callable[[int, int], int]"),
        taking("Callable[[int], int]"),
        using("c.run(lambda a, b: a)  # here", "c.run(lambda a, b=0: a)"),
        "signature",
    ),
    Upgrade("a list does for a tuple", taking("list"), taking("tuple"), using("c.run([1])"), "ok"),
    Upgrade("a first annotation", NARROW, taking("int"), using("c.run('x')"), "ok"),
    Upgrade(
        "an annotation names a narrower class",
        taking("'C'"),
        taking("'D'") + "\nclass D(C): ...",
        using("c.run(c)"),
        "ok",
    ),
    Upgrade(
        "the returned tuple grows",
        returning("tuple[int, int]"),
        returning("tuple[int, int, int]"),
        using("a, b = c.run()  # here", "first = c.run()[0]", "a, *rest = c.run()"),
        "signature",
        finding={
            "change": "vllm.m:C.run now returns 3 values, and returned 2",
            "detail": "`C.run` now returns 3 values, and returned 2: the code unpacks it",
        },
    ),
    Upgrade(
        "it grows without an annotation",
        returning("", "return 1, 2"),
        returning("", "return 1, 2, 3"),
        using("a, b = c.run()  # here", "a, *rest = c.run()"),
        "signature",
        finding={"change": "now returns 3 values, and returned 2"},
    ),
    Upgrade(
        "a tensor becomes a pair",
        returning("torch.Tensor"),
        returning("tuple[torch.Tensor, int]"),
        using("out = c.run()  # here", "return out.shape"),
        "signature",
        finding={"detail": "line 5 uses its `shape`"},
    ),
    Upgrade(
        "a pair becomes a tensor",
        returning("tuple[torch.Tensor, int]"),
        returning("torch.Tensor"),
        using("out, bias = c.run()  # here"),
        "signature",
    ),
    Upgrade(
        "a method becomes async",
        returning("None"),
        returning("None").replace("def", "async def"),
        using("c.run()  # here"),
        "signature",
    ),
    Upgrade(
        "it may now return None",
        returning("list[int]"),
        returning("list[int] | None"),
        using("return c.run()[0]"),
        "ok",
    ),
    Upgrade(
        "the error is caught",
        NARROW,
        WIDER,
        using("try:", "    c.run(1)", "except TypeError:", "    c.run(*args)"),
        "ok",
    ),
    Upgrade(
        "the signature is asked for",
        NARROW,
        WIDER,
        using(
            "takes = inspect.signature(c.run).parameters",
            "if 'b' not in takes:",
            "    c.run(1)",
            top="import inspect",
        ),
        "ok",
    ),
    Upgrade(
        "the plugin's own subclass takes the call",
        NARROW,
        WIDER,
        using("c.run(1)", top="class Own(C):\n    def run(self, a, b=0): ..."),
        "ok",
    ),
    Upgrade(
        "the plugin's patch takes the call",
        NARROW,
        WIDER,
        "from vllm.m import C\ndef new(self, a, b=0):\n    if a:\n        self.run(a - 1)",
        "body",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "nor a patch that only hands it on",
        NARROW,
        WIDER,
        "from vllm.m import C\n"
        "kept = C.run\n"
        "def again(c: C):\n    c.run(1)  # here\n"
        "def new(self, *args, **kwargs):\n    again(self)\n    return kept(self, *args, **kwargs)",
        "signature",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "the layer may be the plugin's own",
        LAYER.format("a"),
        LAYER.format("a, b"),
        using("c(1)", top="class Own(C):\n    def forward(self, a, b=0): ..."),
        "ok",
    ),
    Upgrade(
        "a saved original does not",
        NARROW,
        WIDER,
        "from vllm.m import C\nkept = C.run\ndef new(self, a, b=0):\n    kept(self, a)  # here",
        "signature",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "the keywords come from a helper",
        WIDER,
        NARROW,
        using("c.run(1, **more())  # here", top="def more():\n    return {'b': 2}"),
        "signature",
    ),
    Upgrade(
        "from a helper that has another way out",
        WIDER.replace("b)", "b=0)"),
        NARROW,
        using("c.run(1, **more(c))", top="def more(c):\n if c: return {'b': 2}\n return {}"),
        "ok",
    ),
    Upgrade(
        "a subclass hands its arguments on",
        "class C:\n def __init__(self, a, b=0): ...",
        "class C:\n def __init__(self, a): ...",
        using(
            "Sub(0, 1, b=2)  # here",
            "Sub(0, 1, 2)  # here",
            "Sub(0, 1, extra=2)",
            "Picky(1, b=2)",
            top="class Sub(C):\n def __init__(self, own, *args, extra=0, **kwargs):\n"
            "  super().__init__(*args, **kwargs)\n"
            "class Picky(C):\n def __init__(self, *args, **kwargs):\n"
            "  kwargs.pop('b')\n  super().__init__(*args, **kwargs)",
        ),
        "signature",
        finding={"detail": "by way of `Sub`, the call passes `b` by name, and so raises"},
    ),
    Upgrade(
        "a new constructor comes before that of the second base",
        "class C: ...",
        "class C:\n def __init__(self): ...",
        using(
            "return Sub",
            top="class Own:\n def __init__(self, a): ...\n"
            "class Sub(C, Own):\n def __init__(self, a):\n  super().__init__(a)  # here",
        ),
        "signature",
    ),
    Upgrade(
        "a layer gains its first constructor",
        "from torch import nn\nclass C(nn.Module): ...",
        "from torch import nn\nclass C(nn.Module):\n def __init__(self, a): ...",
        using("C()  # here"),
        "signature",
    ),
    Upgrade(
        "a patch takes out the keyword that upstream has lost",
        WIDER.replace("b)", "b=0)"),
        NARROW,
        "from vllm.m import C\nkept = C.run\ndef again(c: C):\n    c.run(1, b=2)\n"
        "def new(self, *args, **kwargs):\n    again(self)\n    kwargs.pop('b', 0)\n"
        "    return kept(self, *args, **kwargs)",
        "body",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "a class method's own function is given the class",
        "class C:\n @classmethod\n def make(cls, a): ...",
        "class C:\n @classmethod\n def make(cls, a): return 1",
        using("plain = C.make.__func__", "plain(C, 1)"),
        "ok",
    ),
    Upgrade(
        "a patch that takes anything, and never calls the original",
        NARROW,
        WIDER,
        "from vllm.m import C\ndef again(c: C):\n    c.run(1)\n"
        "def new(self, *args, **kwargs):\n    again(self)",
        "body",
        target="vllm.m:C.run",
    ),
    Upgrade(
        "a keyword now falls among the others",
        "def f(a, fast=False, **rest): ...",
        "def f(a, **rest): ...",
        SPARE + "  # here",
        "signature",
        finding={"detail": "`fast` now lands among the other keywords"},
    ),
    Upgrade(
        "it is taken out of them",
        "def f(a, fast=False, **rest): ...",
        "def f(a, **rest): rest.get('fast')",
        SPARE,
        "ok",
    ),
    Upgrade(
        "they have taken its place",
        "def f(a, fast=False): ...",
        "def f(a, **rest): ...",
        SPARE,
        "ok",
    ),
    Upgrade(
        "a result became a tuple",
        GATHERS.format("list[int]"),
        GATHERS.format("tuple[list[int], int]"),
        KEEPS.format("  # here", "sink(got)"),
        "signature",
        finding={"detail": "takes it for a single value"},
    ),
    Upgrade(
        "that result is only handed back",
        GATHERS.format("list[int]"),
        GATHERS.format("tuple[list[int], int]"),
        KEEPS.format("", "return got"),
        "ok",
    ),
    Upgrade(
        "a result without an annotation became a tuple",
        *(
            f"class C:\n    def gather(self):\n        return {it}"
            for it in ("self.a", "self.a, 1")
        ),
        KEEPS.format("  # here", "sink(got)"),
        "signature",
    ),
    Upgrade(
        "it was one already",
        *(f"class C:\n    def gather(self):\n        return {it}" for it in ("1, 2", "3, 4")),
        KEEPS.format("", "sink(got)"),
        "ok",
    ),
    Upgrade(
        "a constructor's keyword now falls among the others",
        *(f"class C:\n    def __init__(self, {it}**rest): ..." for it in ("fast=False, ", "")),
        using("C(fast=True)  # here"),
        "signature",
    ),
    Upgrade(
        "a subclass hands its arguments on to a dataclass",
        FIELDS + " b: int",
        FIELDS,
        using("Sub(a=1, b=2)  # here", "Sub(a=1)", top=HANDS_ON.format("pass")),
        "signature",
        finding={"detail": "by way of `Sub`"},
    ),
    Upgrade(
        "it first takes out a keyword of its own",
        FIELDS + " b: int",
        FIELDS,
        using("Sub(a=1, b=2, own=3)  # here", top=HANDS_ON.format("more.pop('own')")),
        "signature",
    ),
    Upgrade(
        "it takes out the one that went",
        FIELDS + " b: int = 0",
        FIELDS,
        using("Sub(a=1, b=2)", top=HANDS_ON.format("more.pop('b')")),
        "ok",
    ),
    *(
        Upgrade(name, before, after, using(*lines, top=IS_OLD), verdict)
        for name, before, after, lines, verdict in [
            ("a branch for the new release does not fit it", NARROW, WIDER, LATER, "signature"),
            ("nor does it fit the old one", NARROW, NARROW + "\n x = 1", LATER, "signature"),
            ("it calls a new method", "class C: ...", WIDER, LATER, "signature"),
            (
                "it calls an object, which may be another",
                "class C: ...",
                LAYER.format("a, b"),
                ["if not is_old: c(1)"],
                "ok",
            ),
            ("both run a call that fits neither", NARROW, WIDER, ["c.run(1, z=2)"], "ok"),
            ("each release gets its own keys", NARROW, WIDER, [EITHER.format("b")], "ok"),
            (
                "the new one gets a wrong key",
                NARROW,
                WIDER,
                [EITHER.format("z") + HERE],
                "signature",
            ),
        ]
    ),
]
