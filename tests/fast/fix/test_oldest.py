"""`fix --oldest 0.2.0`, on a release that has `vllm.m.new` and has lost `vllm.m.old`."""

import itertools

import pytest

from fixing import HELPER, dedent

HEAD = "import os\nimport vllm\nfrom vllm import m\nkeep = os, vllm, m\n"
OLD, NEW = "vllm.__version__ == '0.1.0'", "vllm.__version_tuple__ >= (0, 2)"
PRUNED = {
    "else": (
        "if OLD:\n    a()\nelse:\n    # Why.\n    b('''\n    x''')\n",
        "# Why.\nb('''\n    x''')\n",
    ),
    "nested": ("if NEW:\n  if not OLD:\n    a()\n  b()\n", "a()\nb()\n"),
    "one line": ("if OLD: a()\nelse: b()\n", "b()\n"),
    "first of a chain": ("if OLD:\n    a()\nelif x:\n    b()\n", "if x:\n    b()\n"),
    "last of a chain": (
        "if x:\n    a()\nelif NEW:\n    b()\nelse:\n    c()\n",
        "if x:\n    a()\nelse:\n    b()\n",
    ),
    "an empty block": ("def f():\n    if OLD:\n        a()\n", "def f():\n    pass\n"),
    "an empty else": ("if x:\n    a()\nelse:\n    if OLD:\n        b()\n", "if x:\n    a()\n"),
    "an early return": (
        "def f():\n    if NEW:\n        return 1\n    return 2\n",
        "def f():\n    return 1\n",
    ),
    "part of a test": ("if NEW and os.getenv('X'):\n    a()\n", "if os.getenv('X'):\n    a()\n"),
    "the environment": ("if OLD or os.getenv('X'):\n    a()\n", "if os.getenv('X'):\n    a()\n"),
    "an expression": ("x = f(1 if OLD else 2) * (3 + 4 if NEW else 5)\n", "x = f(2) * (3 + 4)\n"),
    "hasattr": ("if hasattr(m, 'old'):\n    a()\nelse:\n    b()\n", "b()\n"),
    "a fallback": (
        "try:\n    from vllm.m import old as f\nexcept ImportError:\n"
        "    from vllm.m import new as f\n",
        "from vllm.m import new as f\n",
    ),
    "imports left unused": (
        "from json import dumps, loads\nimport re\nimport sys\nif OLD:\n    dumps(re)\nloads()\n",
        "from json import loads\nimport sys\nloads()\n",
    ),
}
KEPT = {
    "the oldest itself": "if vllm.__version__ == '0.2.0':\n    a()\nelse:\n    b()\n",
    "a coming release": "if vllm.__version__ == '0.77.3':\n    a()\n",
    "all coming ones": "if vllm.__version_tuple__[1] > 90:\n    a()\n",
    "a call that comes first": "if start() and OLD:\n    a()\n",
    "a switch": "DEBUG = False\nif DEBUG:\n    a()\n",
    "a refusal": "if OLD:\n    raise RuntimeError('Too old.')\n",
    "a generator": "def f():\n    if OLD:\n        yield\n",
    "another library": "try:\n    import triton\nexcept ImportError:\n    triton = None\n",
    "any error": "try:\n    from vllm.m import new\nexcept Exception:\n    new = None\n",
    "vLLM as a whole": "try:\n    import vllm\nexcept ImportError:\n    pass\n",
    "a library's feature": "if not hasattr(m.tl, 'gather'):\n    a()\n",
    "both sides gone": "try:\n    import vllm.a\nexcept ImportError:\n    import vllm.b\n",
    "needs a library": "try:\n    from vllm.fast import f\nexcept ImportError:\n    f = None\n",
}
PACK = """
from vllm_compat import Patch, exists, released

stays = Patch("stays", why="A reason.", remove_when=released(">=0.90"))
stays.replace("vllm.m:old", print, versions="<0.2")
stays.replace("vllm.m:later", print, versions=">=0.90")


@stays.wrap("vllm.m:new", versions="<0.2")
@stays.wrap("vllm.m:new", versions=">=0.2")
def _(original):
    return original


# Upstream has it now.
cured = Patch("cured", why="A reason.", remove_when=exists("vllm.m:new"))


@cured.wrap("vllm.m:other")
def other(original):
    return original
"""


def spelled(code):
    return HEAD + code.replace("OLD", OLD).replace("NEW", NEW)


@pytest.fixture(autouse=True)
def releases(toy):
    new = {"m": "def new(): ...\ndef other(): ...", "fast": "import flash_attn\ndef f(): ..."}
    new["m"] += (
        "\nclass Stub: gather = 0\ntry:\n    import tl\nexcept ImportError:\n    tl = Stub()"
    )
    toy.releases("def old(): ...", new)


def test_each_kind_of_branch(toy):
    cases = {**PRUNED, **{name: (code, code) for name, code in KEPT.items()}}
    toy.plugin("", **{f"m{at}": spelled(code) for at, (code, _) in enumerate(cases.values())})
    result = toy.prune()
    found = {name: toy.main.with_stem(f"m{at}").read_text() for at, name in enumerate(cases)}
    assert found == {name: spelled(code) for name, (_, code) in cases.items()}
    assert (result.code, toy.prune().files) == (0, [])


def test_any_chain_does_what_it_did(toy):
    tests, chains = ("OLD", "NEW", "x", "x and NEW", "OLD or x"), []
    for first, second, inner in itertools.product(tests, repeat=3):
        for rest in ("", "    else:\n        seen.append(3)\n"):
            chains.append(
                f"def f{len(chains)}(seen):\n    if {first}:\n        seen.append(1)\n"
                f"    elif {second}:\n        if {inner}:\n            return 2\n{rest}"
                "    seen.append(4)\n"
            )
    toy.plugin(spelled("x = os.getenv('X')\n" + "".join(chains)))
    program = dedent(f"""
        from acme import main
        for main.x in (0, 1):
            for at in range({len(chains)}):
                print(getattr(main, f"f{{at}}")(seen := []), seen)
    """)
    before = toy.output("new", program)
    assert toy.prune().dropped == []
    assert "__version" not in toy.main.read_text()
    assert toy.output("new", program) == before
    assert before.count("\n") == 2 * len(chains) - 1


def test_helpers_and_files_that_are_left_over_are_listed(toy):
    code = "from .util import version_is\nif version_is('0.1.0'):\n    from . import legacy\n"
    legacy = "from vllm.m import old\nfrom . import older"
    toy.plugin(code + "from .util import vllm\n", util=HELPER, legacy=legacy, older="x = 1")
    result = toy.prune()
    assert toy.main.read_text() == "from .util import vllm\n"
    assert (result.code, [(each["file"], each["detail"]) for each in result.left]) == (
        1,
        [
            ("acme/legacy.py", "nothing imports this file any more"),
            ("acme/older.py", "nothing imports this file any more"),
            ("acme/util.py", "nothing uses `version_is` any more"),
        ],
    )


def test_an_import_that_another_file_takes_stays(toy):
    toy.plugin(spelled("import re\nif OLD:\n    re.purge()\n"), user="from .main import re")
    toy.prune()
    assert toy.main.read_text() == spelled("import re\n")


def test_a_pack_loses_old_variants_and_obsolete_patches(toy):
    toy.plugin(PACK)
    assert toy.prune().code == 0
    assert toy.main.read_text() == dedent("""
        from vllm_compat import Patch, released

        stays = Patch("stays", why="A reason.", remove_when=released(">=0.90"))
        stays.replace("vllm.m:later", print, versions=">=0.90")


        @stays.wrap("vllm.m:new", versions=">=0.2")
        def _(original):
            return original
    """)


def test_an_obsolete_patch_that_other_code_uses_is_listed(toy):
    toy.plugin(PACK, more="from .main import cured")
    result = toy.prune()
    assert "@cured.wrap" in toy.main.read_text()
    assert "other code uses `cured`" in result.left[0]["detail"]
