import ast

import pytest

from vllm_compat._resolve import canonical

PLAIN = "def f(a, b=1):\n    return g(a, 'x', [b])"


def fingerprint(text):
    return canonical.fingerprint(ast.parse(text).body)


@pytest.mark.parametrize(
    "text",
    [
        'def f(a, b = 1):\n    """Doc."""\n    # why\n    return (g(\n a,\n "x",\n [b,],\n))',
        "def f(a: int, b: int = 0x1) -> str: return g(a, u'x', [b])",
        "def renamed(a, b=1): return g(a, '' 'x', [b])",
    ],
)
def test_form_does_not_count(text):
    assert fingerprint(text) == fingerprint(PLAIN)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("=1", "=True"),
        ("=1", "=1.0"),
        ("=1", "='1'"),
        ("a, b=", "a, *, b="),
        ("[b]", "(b,)"),
        ("'x'", "b'x'"),
        ("def", "async def"),
        ("def", "@cache\ndef"),
        ("return", "yield"),
    ],
)
def test_meaning_counts(old, new):
    assert fingerprint(PLAIN.replace(old, new)) != fingerprint(PLAIN)


def test_the_hash_is_the_same_on_every_python():
    """Locks in the field hold these hashes. A change here needs a new lock format."""
    text = """
class A(B, metaclass=M):
    x: int = 1
    async def f(self, a, /, *b, c=None, **d):
        for i, j in {**d, 1: ...}.items():
            print(f"{a!r:>{c}}" "é\\N{SNOWMAN}" f"{i=}{j:}", f"", lambda: (yield), b[1:, ::2])
        match a:
            case [1, *rest] | {"k": rest}: pass
"""
    assert fingerprint(text) == "17d7a0a0c386"


def test_code_is_the_same_on_every_python():
    node = ast.parse("def f():\n 'Doc.'\n for (a, b) in c: (d, e) = a  # why").body[0]
    assert canonical.code(node) == "def f():\n    for a, b in c:\n        d, e = a"
