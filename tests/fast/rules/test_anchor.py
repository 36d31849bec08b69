from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

OLD = "class C:\n    def f(self, a):\n        a -= self.used\n        return a\n"
EDITED, FIXED = OLD.replace("-= self.used", "//= 2"), OLD.replace("-= self.used", "= clamp(a)")
HEAD = """\
import importlib.util, inspect, os, textwrap, vllm.m
from importlib.util import find_spec
from pathlib import Path
def new(*args, **kwargs):
"""
REPLACE = ".replace('a -= self.used', 'a = clamp(a)')"
TEXTS = {
    "pathlib": "(Path(vllm.__file__).parent / 'm.py').read_text()",
    "a module's own file": "Path(vllm.m.__file__).resolve().read_text()",
    "os.path": "open(os.path.join(os.path.dirname(vllm.__file__), 'm.py')).read()",
    "the package's path": "Path(vllm.__path__[0]).joinpath('m.py').open().read()",
    "an unknown folder": "(args[0] / 'vllm/m.py').read_text()",
    "parents": "(Path(vllm.m.__file__).parents[0] / 'm.py').read_text()",
    "a sibling": "Path(str(vllm.__file__)).with_name('m.py').read_text()",
    "find_spec": "open(importlib.util.find_spec('vllm.m').origin).read()",
    "its folders": "open(Path(find_spec('vllm').submodule_search_locations[0], 'm.py')).read()",
    "getfile": "Path(inspect.getfile(vllm.m.C)).read_text()",
    "getsource": "inspect.getsource(vllm.m.C.f)",
    "getsource of a module": "inspect.getsource(vllm.m)",
}
TEXT = f"text = {TEXTS['pathlib']}"


def editing(name, lines, verdict, after=EDITED, before=OLD, **more):
    code = HEAD + "".join(f"    {line}\n" for line in lines)
    return Upgrade(name, before, after, code, verdict, **more)


CASES = [
    *(editing(name, [f"{text}{REPLACE}  # here"], "missing") for name, text in TEXTS.items()),
    editing(
        "a file that is opened",
        ["with open(vllm.m.__file__) as file:", f"    file.read(){REPLACE}  # here"],
        "missing",
        kinds=["no-op"],
        finding={
            "contact": "edit",
            "detail": "'a -= self.used', is not in vllm.m",
            "change": "vllm.m lacks the text",
            "on_base": False,
        },
    ),
    editing(
        "as bytes",
        ["Path(vllm.m.__file__).read_bytes().replace(b'a -= self.used', b'pass')  # here"],
        "missing",
    ),
    editing("it is still there", [TEXT, f"text{REPLACE}"], "ok", f"{OLD}x = 1", kinds=[]),
    editing("upstream made the edit", [TEXT, f"text{REPLACE}"], "obsolete", FIXED),
    editing(
        "the new text was there all along",
        [TEXT, "text.replace('a -= self.used', 'return a')  # here"],
        "missing",
    ),
    editing("it deletes", [TEXT, "text.replace('a -= self.used', '')  # here"], "missing"),
    editing(
        "it never was there", [TEXT, "text.replace('z', 'y')"], "missing", finding={"on_base": True}
    ),
    editing("an earlier edit put it in", [TEXT, f"text{REPLACE}.replace('clamp', 'c')"], "ok", OLD),
    editing(
        "a test skips it",
        [TEXT, "if 'a -= self.used' in text:", f"    text{REPLACE}  # here"],
        "missing",
    ),
    editing(
        "another edit takes over",
        [
            TEXT,
            "if 'a -= self.used' not in text:",
            "    return text.replace('//= 2', '')",
            f"text{REPLACE}",
        ],
        "ok",
    ),
    editing("a version guard", [TEXT, "if vllm.__version__ < '0.2':", f"    text{REPLACE}"], "ok"),
    editing(
        "rows of a table",
        [
            TEXT,
            "for old, put in [",
            "    ('return a', ''),",
            "    ('self.used', '0'),  # here",
            "]:",
            "    text = text.replace(old, put)",
        ],
        "missing",
    ),
    editing(
        "dedented source",
        ["textwrap.dedent(inspect.getsource(vllm.m.C.f)).replace('a):\\n    a -=', '')"],
        "ok",
        OLD,
    ),
    editing("the plugin's own file", [f"(args[0] / 'm.py').read_text(){REPLACE}"], "ok"),
    editing(
        "the file moved",
        [f"(args[0] / 'vllm/a/core.py').read_text(){REPLACE}  # here"],
        "missing",
        {"m": "", "b.core": OLD},
        {"m": "", "a.core": OLD},
        kinds=["crash"],
        finding={"next_step": "Edit vllm.b.core"},
    ),
    editing(
        "the function is gone",
        [f"{TEXTS['getsource']}{REPLACE}  # here"],
        "missing",
        "class C: ...",
        kinds=["crash"],
    ),
    editing(
        "a test skips it on the base too",
        [TEXT, "if 'never there' in text:", "    text.replace('never there', '')"],
        "ok",
        kinds=[],
    ),
    editing(
        "a version guard leaves nothing to list",
        [TEXT, "if vllm.__version__ < '0.2':", f"    text{REPLACE}"],
        "ok",
        kinds=[],
    ),
]
