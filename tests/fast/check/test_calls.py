"""Whether a replacement takes upstream's calls."""

import ast
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_compat._upstream.signatures import CallShape, covers, refusal, signature_of

IMPORT = "from vllm.m import f\n"


def verdict(bench, target="vllm.m:f", **modules):
    (finding,) = bench.findings(bench.release("0.35.0", **modules))
    assert bench.status == (finding["verdict"] in ("signature", "missing", "refused"))
    return finding["verdict"]


@pytest.mark.parametrize(
    ("upstream", "caller", "ours", "expected"),
    [
        ("a, b", "", "a", "signature"),
        ("a, b=0", IMPORT + "f(1, b=2)", "a", "signature"),
        ("a, b=0", IMPORT + "f(1, 2)", "a", "signature"),
        ("a, b=0", IMPORT + "f(1)", "a", "ok"),
        ("a, b=0", "", "a", "ok"),
        ("a, b=0", IMPORT + "f(1, b=2)", "*args, **kwargs", "ok"),
        ("a, b=0", IMPORT + "f(1, **more)", "a", "unknown"),
        ("a, b=0", "def f(a, b): ...\nf(1, b=2)", "a", "ok"),
        ("a, b=0", "from vllm.m import f as g\ng(1, b=2)", "a", "signature"),
        ("a, b=0", "def h():\n from . import m\n m.f(1, b=2)", "a", "signature"),
        ("a, b=0", IMPORT + "partial(f, b=2)", "a", "signature"),
        ("a, b=0", IMPORT + "f[grid](1, b=2, num_warps=4)", "a", "signature"),
        ("a, b=0", IMPORT + "def h(f): f(1, b=2)", "a", "ok"),
        ("a, new", IMPORT + "f(1, 2)", "a, old", "ok"),
        ("a, new", IMPORT + "f(1, new=2)", "a, old", "signature"),
        ("a, new, b", IMPORT + "f(1, 2, 3)", "a, b, c=0", "signature"),
        ("a", "", "a, dropped", "signature"),
        ("a, b=0", IMPORT + "f(1, 2)", "a, b", "ok"),
        ("a, **more", IMPORT + "f(1, x=2)", "a", "signature"),
    ],
)
def test_functions(bench, upstream, caller, ours, expected):
    bench.pack("patch.replace('vllm.m:f', 'PACK.new:f')", new=f"import torch\ndef f({ours}): ...")
    assert verdict(bench, m=f"def f({upstream}): ...", user=caller) == expected


POOL = """
import torch
class Pool(torch.nn.Module):
    def __init__(self, a, new=0): ...
    def free(self, a, new=0): ...
    def forward(self, a, new=0): ...
    @staticmethod
    def make(a, new=0): ...
class Other:
    def free(self, a, b): ...
"""


@pytest.mark.parametrize(
    ("name", "caller", "expected"),
    [
        ("free", "class Sub(Pool):\n def f(self): self.free(1, 2)", "signature"),
        ("free", "class Sub(Pool):\n def free(self): super().free(1, 2)", "signature"),
        ("free", "class Sub(Other):\n def f(self): self.free(1, 2)", "ok"),
        ("free", "def f(x: Pool | None): x.free(1, 2)", "signature"),
        ("free", "def f(x: Other): x.free(1, 2)", "ok"),
        ("free", "def f(x): x.pool.free(1, 2)", "signature"),
        ("free", "def f(x): x.free(1, new=2)", "signature"),
        ("free", "def f(x): x.free(1, 2)", "unknown"),
        ("free", "def f(x): Pool.free(x, 1)", "ok"),
        ("make", "Pool.make(1, 2)", "signature"),
        ("make", "Pool.make(1)", "ok"),
        ("__init__", "Pool(1, new=2)", "signature"),
        ("__init__", "class Sub(Pool): ...\nSub(1, new=2)", "signature"),
        ("__init__", "Pool(1)", "ok"),
        ("forward", "class L:\n def f(self):\n  self.p = Pool(1)\n  self.p(1, 2)", "signature"),
    ],
)
def test_methods(bench, name, caller, expected):
    ours = "a" if name == "make" else "self, a"
    bench.pack(f"patch.replace('vllm.m:Pool.{name}', lambda {ours}: None)")
    assert verdict(bench, m=POOL, user=f"from vllm.m import Pool, Other\n{caller}") == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def __init__(self, a): ...", "signature"),
        ("def free(self, a): ...", "signature"),
        ("def free(self, a, new=0): ...", "ok"),
    ],
)
def test_a_swapped_class(bench, body, expected):
    new = f"from vllm.m import Pool\nclass New(Pool):\n {body}"
    bench.pack("patch.replace('vllm.m:Pool', 'PACK.new:New')", new=new)
    assert verdict(bench, m=POOL + "pool = Pool(1, 2)\npool.free(1, new=2)") == expected


HELPERS = """
import torch
def narrow(a): ...
def wide(first, a, b): ...
def around(function):
    def call(*args, **kwargs):
        return function(*args, **kwargs)
    return call
"""


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        ("def w(*args, **kwargs): return original(*args, **kwargs)\n return w", "ok"),
        ("def w(a): return original(a, 0)\n return w", "signature"),
        ("def w(a, b): return original(a, b, gone=1)\n return w", "signature"),
        ("def w(*args, **kw): return original(*args, gone=1, **kw)\n return w", "signature"),
        ("async def w(a, b): ...\n return w", "signature"),
        ("def w(a): ...\n return functools.wraps(original)(w)", "signature"),
        ("return lambda a, b: original(a, b)", "ok"),
        ("return original", "ok"),
        ("from .new import narrow\n return narrow", "signature"),
        ("from . import new\n return functools.partial(new.wide, original)", "ok"),
        ("from . import new\n return functools.partial(new.wide, original, 1)", "signature"),
        ("from .new import around\n return around(original)", "ok"),
        ("from .new import around, narrow\n return around(narrow)", "signature"),
        ("import torch\n return torch.compile(original)", "unknown"),
        ("if os.environ: return lambda a: 0\n return lambda a, b: 0", "unknown"),
    ],
)
def test_what_a_factory_returns(bench, factory, expected):
    text = f"import functools, os\n@patch.wrap('vllm.m:f')\ndef factory(original):\n {factory}"
    bench.pack(text, new=HELPERS)
    assert verdict(bench, m="def f(a, b): ...") == expected


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        ("staticmethod(lambda a, b: 0)", "refused"),
        ("functools.cache(lambda a: 0)", "signature"),
        ("functools.partial(lambda first, a, b: 0, 1)", "ok"),
        ("Mock()", "ok"),
        ("None", "refused"),
        ("'vllm.m:g'", "signature"),
        ("'not_installed:f'", "unknown"),
    ],
)
def test_other_kinds_of_replacement(bench, replacement, expected):
    imports = "import functools\nfrom unittest.mock import Mock"
    bench.pack(f"{imports}\npatch.replace('vllm.m:f', {replacement})")
    assert verdict(bench, m="def f(a, b): ...\ndef g(): ...") == expected


def test_a_value_has_no_signature(bench):
    bench.pack("patch.wrap('vllm.m:f')(lambda table: {**table, 'npu': 1})")
    assert verdict(bench, m="f = {}") == "ok"


@st.composite
def signatures(draw):
    names = draw(st.lists(st.sampled_from("abc"), unique=True))
    split, required = draw(st.integers(0, len(names))), draw(st.integers(0, len(names)))
    words = [name if index < required else f"{name}=0" for index, name in enumerate(names)]
    star = ["*args"] if draw(st.booleans()) else ["*"] * bool(words[split:])
    words = [*words[:split], *star, *words[split:], *["**kw"] * draw(st.booleans())]
    return signature_of(ast.parse(f"def f({', '.join(words)}): ...").body[0].args)


@given(signatures(), signatures())
def test_a_replacement_that_needs_no_search_takes_every_call(ours, theirs):
    assert covers(theirs, theirs)
    if covers(ours, theirs):
        for count, size in itertools.product(range(5), range(4)):
            for keywords in itertools.combinations("abcz", size):
                shape = CallShape(count, keywords)
                assert refusal(theirs, shape) or not refusal(ours, shape), shape
