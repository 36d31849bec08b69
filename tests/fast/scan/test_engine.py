"""The cache of upstream's answers, the quick parser, and the limits."""

import ast
import inspect
import pickle
import shutil
from pathlib import Path

import pytest

from scanning import report, run, write
from vllm_compat._resolve import canonical
from vllm_compat._upstream import answers, bodies
from vllm_compat._upstream.index import SourceIndex

CODE = "from vllm import core, ops\nops.relocated = print\nops.widened = lambda x: 1"


def stored():
    return sorted(Path("cache").rglob("*.facts"))


@pytest.fixture
def parsed(monkeypatch):
    """The texts of upstream's that get parsed."""
    texts, parse = [], SourceIndex._parse
    monkeypatch.setattr(SourceIndex, "_parse", lambda self, t: texts.append(t) or parse(self, t))
    return texts


def test_a_repeat_scan_parses_nothing_of_upstream(parsed):
    first = report(CODE).findings
    assert parsed and len(stored()) >= 2
    parsed.clear()
    assert (report(CODE).findings, parsed) == (first, [])


def test_answers_go_by_content_and_not_by_place(parsed):
    report(CODE)
    shutil.move("new", "elsewhere")
    parsed.clear()
    assert run("plugin", "--base", "old", "--vllm", "elsewhere").code == 1
    assert not parsed
    Path("elsewhere/vllm/ops.py").write_text(Path("old/vllm/ops.py").read_text())
    assert run("plugin", "--base", "old", "--vllm", "elsewhere").code == 0


def test_another_version_of_ours_starts_anew(parsed, monkeypatch):
    report(CODE)
    monkeypatch.setattr(answers, "source_digest", lambda *packages: "another")
    parsed.clear()
    report(CODE)
    assert parsed


class Runs:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data.replace(b"false", b"true "),
        lambda data, other: other,
        lambda data, other: pickle.dumps(Runs()),
    ],
    ids=["empty", "cut short", "still JSON", "another release's", "a pickle"],
)
def test_a_damaged_or_foreign_entry_is_rebuilt(damage):
    first = report(CODE).findings
    whole = {file: file.read_bytes() for file in stored()}
    files = list(whole)
    for file, other in zip(files, files[1:] + files[:1], strict=True):
        file.write_bytes(damage(whole[file], whole[other]))
    assert report(CODE).findings == first
    assert {file: file.read_bytes() for file in stored()} == whole
    assert not Path("ran").exists()


def test_a_cache_that_cannot_be_written_costs_only_time():
    first = report(CODE).findings
    folder = stored()[0].parent
    shutil.rmtree(folder)
    folder.write_text("in the way")
    assert report(CODE).findings == first


AWKWARD = {
    "an example in a string": 'TEXT = """\ndef f(a):\n    return a\n"""',
    "a string that goes on at the margin": 'def f():\n    return """\ntext\n    more"""',
    "brackets that do": "def f():\n    return [\n1,\n    ]",
    "a comment at the margin": "def f():\n    a = 1\n# why\n    return a",
    "a comment at the end": "def f():\n    return 1\n    # why",
    "a backslash": "def f():\n    return 1 + \\\n2",
    "tabs": "class C:\n\tdef f(self):\n\t\treturn 1",
    "a body on the same line": "def f(): return {1:\n    2}",
    "parameters on several lines": "async def f(\n    a,\n) -> dict[str, int]:\n    await a",
    "wide characters": "def f():\n    return 'größer'",
}
PADDING = "\n".join(f"def pad{n}(a):\n    'Doc.'\n    return a + {n}\n" for n in range(80))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{PADDING}\n{text}\n" for text in AWKWARD.values()),
        *map(inspect.getsource, (ast, shutil)),
    ],
    ids=[*AWKWARD, "ast", "shutil"],
)
def test_bodies_that_are_parsed_on_demand_give_the_same_tree(text):
    whole = ast.parse(text)
    assert canonical.fingerprint([bodies.parse(text)]) == canonical.fingerprint([whole])
    assert canonical.code(bodies.parse(text)) == canonical.code(whole)
    tree = bodies.parse(text)
    assert ast.dump(tree, include_attributes=True) == ast.dump(whole, include_attributes=True)


def test_a_body_is_left_alone_until_it_is_read():
    first, second = bodies.parse(PADDING).body[1:3]
    assert len(first.body) == 2
    assert ("body" in vars(first), "body" in vars(second)) == (True, False)


def helpers(depth, calls):
    body = "; ".join(["h{0}(module, name + '" + c + "')" for c in calls])
    steps = "".join(f"def h{n}(module, name): {body.format(n + 1)}\n" for n in range(depth))
    return f"from vllm import ops\n{steps}def h{depth}(module, name): pass\nh0(ops, 'x')"


@pytest.mark.parametrize(
    ("code", "limit"),
    [(helpers(400, "a"), "over 40 deep"), (helpers(30, "abc"), "over 300,000 steps")],
    ids=["chain", "fan"],
)
def test_code_past_a_limit_is_refused_by_its_name(code, limit):
    found = report(code)
    assert found.code == 1
    assert any(limit in warning["message"] for warning in found.warnings)


def test_a_guard_on_a_checkout_without_a_version_is_undecided():
    write(Path("new"), {"vllm/_version.py": "__version__ = make()"})
    found = report("import vllm\nif vllm.__version__ < '2':\n    from vllm.ops import dropped")
    assert ([finding["kind"] for finding in found.findings], found.code) == (["unknown"], 0)


def test_a_scripts_guard_does_not_turn_off_the_whole_package():
    script = "import vllm\nif vllm.__version__ == '1.0.0':\n    import acme"
    write(Path("beside"), {"acme/__init__.py": "import vllm.legacy", "demo.py": script})
    assert run("beside", "--base", "old", "--vllm", "new").code == 1


def test_a_scripts_main_block_is_not_followed_into_all_that_it_calls():
    lines = [
        f"def f{n}(a, b): f{n + 1}(a, 1); f{n + 1}(a, [2]); f{n + 1}(a, [3])" for n in range(30)
    ]
    found = report(
        "\n".join([*lines, "if __name__ == '__main__': f0(input(), 0); import vllm.legacy"])
    )
    assert ([f["line"] for f in found.findings if f["fails"]], found.warnings) == ([31], [])
