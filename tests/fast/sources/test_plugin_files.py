"""Which files make up a plugin, and what they are called."""

import ast
import os

import pytest

from index_server import tarred, write, zipped
from vllm_compat import CompatError
from vllm_compat._contacts import files
from vllm_compat._contacts.files import read_plugin
from vllm_compat._fetch import open_source

CODE = "import vllm\n"
OWN = "from acme.util import helper\n"
METADATA = "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n"


def modules(plugin):
    """Those of the files with code."""
    return {file.path: file.module for file in plugin.files if file.tree.body}


def read(folder, *arguments, **options):
    return read_plugin(open_source(folder), *arguments, **options)


LAYOUTS = {
    "namespace": (".", {"acme/p.py": OWN, "acme/util.py": ""}, {"acme/p.py": "acme.p"}, ["."]),
    "namespace given": ("acme", {"acme/p.py": OWN, "acme/util.py": ""}, {"p.py": "acme.p"}, ["."]),
    "namespace in src": (".", {"src/acme/p.py": CODE}, {"src/acme/p.py": "acme.p"}, ["src"]),
    "package in a namespace": (
        ".",
        {"ns/acme/__init__.py": "from ns.acme import p", "ns/acme/p.py": ""},
        {"ns/acme/__init__.py": "ns.acme"},
        ["."],
    ),
    "package in a namespace in src": (
        ".",
        {"src/ns/acme/__init__.py": CODE},
        {"src/ns/acme/__init__.py": "ns.acme"},
        ["src"],
    ),
    "namespace by a relative import": (
        ".",
        {"acme/sub/__init__.py": "from ..util import helper", "acme/util.py": CODE},
        {"acme/sub/__init__.py": "acme.sub", "acme/util.py": "acme.util"},
        ["."],
    ),
    "source folder of any name": (
        ".",
        {"python/acme/__init__.py": CODE},
        {"python/acme/__init__.py": "acme"},
        ["python"],
    ),
    "stray in the folder": (
        ".",
        {"__init__.py": "", "acme/__init__.py": "", "acme/p.py": "import acme"},
        {"acme/p.py": "acme.p"},
        ["."],
    ),
    "stray beside pyproject": (
        ".",
        {"__init__.py": "", "pyproject.toml": "", "acme/__init__.py": CODE},
        {"acme/__init__.py": "acme"},
        ["."],
    ),
    "stray above the folder": (
        "acme",
        {"__init__.py": "", "acme/__init__.py": "", "acme/p.py": OWN, "acme/util.py": ""},
        {"p.py": "acme.p"},
        ["."],
    ),
    "stray in src": (
        ".",
        {"src/__init__.py": "", "src/acme/__init__.py": CODE},
        {"src/acme/__init__.py": "acme"},
        ["src"],
    ),
    "stray in a checkout called like the package": (
        "acme",
        {
            "acme/__init__.py": "",
            "acme/acme/__init__.py": OWN,
            "acme/acme/util.py": "",
        },
        {"acme/__init__.py": "acme"},
        ["acme"],
    ),
    "src is the package": (
        ".",
        {"src/__init__.py": "", "src/p.py": "from src import util", "src/util.py": ""},
        {"src/p.py": "src.p"},
        ["."],
    ),
    "beside src": (
        ".",
        {"src/acme/__init__.py": CODE, "src/hook.py": CODE, "hook.py": CODE, "extra/p.py": CODE},
        {
            "acme/__init__.py": "acme",
            "hook.py": "hook",
            "../hook.py": "hook",
            "extra/p.py": "extra.p",
        },
        [".", "src"],
    ),
    "folders called like libraries": (
        "acme",
        {
            "acme/__init__.py": "from . import triton",
            "acme/triton/__init__.py": "import triton",
            "acme/vllm/config.py": "from vllm.config import X",
        },
        {
            "__init__.py": "acme",
            "triton/__init__.py": "acme.triton",
            "vllm/config.py": "acme.vllm.config",
        },
        ["."],
    ),
    "part of a package": (
        "acme/sub",
        {"acme/__init__.py": "", "acme/sub/__init__.py": "", "acme/sub/p.py": CODE},
        {"p.py": "acme.sub.p"},
        ["."],
    ),
}


@pytest.mark.parametrize(("given", "tree", "expected", "roots"), LAYOUTS.values(), ids=LAYOUTS)
def test_module_names(tmp_path, given, tree, expected, roots):
    folder = write(tmp_path / "checkout", tree)
    plugin = read(folder / given)
    assert modules(plugin) == expected
    assert sorted(plugin.import_roots) == [folder / root for root in roots]
    for file in plugin.files:
        assert plugin.locations[file.path].read_text() == "\n".join(file.lines)


def test_a_linked_package_is_read_once_and_a_loop_ends(tmp_path):
    write(tmp_path, {"elsewhere/v2/__init__.py": CODE, "repo/lib/other/__init__.py": CODE})
    write(tmp_path, {"upstream/__init__.py": CODE})
    links = {
        "repo/acme": "elsewhere/v2",
        "repo/other": "repo/lib/other",
        "repo/vllm": "upstream",
        "repo/lib/up": "repo",
        "elsewhere/v2/back": "repo",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    expected = {"acme/__init__.py": "acme", "lib/other/__init__.py": "other"}
    assert modules(read(tmp_path / "repo")) == expected


def test_what_editors_and_tools_leave_is_ignored(tmp_path):
    litter = ["acme/._p.py", "._fix.patch", "build/lib/acme/p.py", "env/pyvenv.cfg", "env/a.py"]
    write(tmp_path, {"acme/p.py": CODE, **dict.fromkeys(litter, b"\0\5\x16\7")})
    (tmp_path / "acme/.#p.py").symlink_to("me@host.1234")
    plugin = read(tmp_path)
    assert (list(plugin.locations), plugin.gaps) == (["acme/p.py"], [])


@pytest.mark.parametrize("form", ["folder", "wheel", "sdist", "release"])
def test_stubs_and_diffs_come_along(tmp_path, index, form):
    tree = {
        "acme/__init__.py": CODE,
        "acme/_C.pyi": "def f() -> int: ...",
        "acme/generated.pyi": "def f(x: std::vector): ...",
        "acme/fixes/a.patch": "\ufeff--- a\r\n",
        "acme/fixes/b.diff": "--- b\n",
        "tests/c.diff": "",
    }
    index.files["acme-1.0-py3-none-any.whl"] = zipped(tree)
    write(tmp_path, {"a.whl": zipped(tree), "a.tar.gz": tarred(tree)})
    specs = {
        "folder": write(tmp_path / "folder", tree),
        "wheel": tmp_path / "a.whl",
        "sdist": tmp_path / "a.tar.gz",
        "release": "acme==1.0",
    }
    plugin = read(specs[form])
    assert [stub.module for stub in plugin.stubs] == ["acme._C"]
    assert plugin.gaps == []
    assert plugin.diffs == [("acme/fixes/a.patch", "--- a\n"), ("acme/fixes/b.diff", "--- b\n")]


def test_a_wheel_and_an_installed_copy_are_named_as_laid_out(tmp_path, monkeypatch):
    tree = {"ns/acme/__init__.py": CODE, "ns/loose.py": CODE, "acme_hook.py": CODE}
    expected = {
        "ns/acme/__init__.py": "ns.acme",
        "ns/loose.py": "ns.loose",
        "acme_hook.py": "acme_hook",
    }
    tree["acme-1.0.dist-info/RECORD"] = "".join(f"{path},,\n" for path in tree)
    tree["acme-1.0.dist-info/METADATA"] = METADATA
    write(tmp_path, {"a.whl": zipped(tree)})
    assert modules(read(tmp_path / "a.whl")) == expected
    monkeypatch.syspath_prepend(write(tmp_path / "site", {**tree, "ns/rival/__init__.py": CODE}))
    assert modules(read("acme==installed")) == expected


def test_an_exclude_pattern_may_start_at_src_or_inside_it(tmp_path):
    write(tmp_path, {"src/acme/__init__.py": CODE, "src/acme/a.py": CODE, "src/acme/b.py": CODE})
    plugin = read(tmp_path, ["src/acme/a.py", "acme/b.py"])
    assert (list(modules(plugin)), plugin.excluded) == (["acme/__init__.py"], 2)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"README": ""}, "no Python files"),
        ({"setup.py": "import setuptools"}, "only a setup.py"),
        ({"setup.py": "", "tests/test_it.py": CODE}, "Pass --tests"),
    ],
)
def test_no_plugin_code_is_an_error(tmp_path, tree, message):
    with pytest.raises(CompatError, match=f"Found no plugin code.*{message}"):
        read(write(tmp_path, tree))


def test_a_huge_literal_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    write(tmp_path, {"table.py": f"T = [{'0,' * 2_000_000}]", "blob.py": f"B = '{'a' * 10**6}'"})
    parsed = []
    monkeypatch.setattr(files.ast, "parse", lambda text: parsed.append(text[0]) or ast.Module([]))
    [(place, message)] = read(tmp_path).gaps
    assert (place.file, parsed) == ("table.py", ["B"])
    assert "limit of 500,000" in message


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    assert "not a regular file" in read(tmp_path).gaps[0].message
    assert open_source(tmp_path).content_key()
