import contextlib
import stat
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from index_server import tarred, wheel, write, zipped
from vllm_compat import CompatError
from vllm_compat._fetch import archive, cache, open_source

PKG_INFO = "Metadata-Version: 2.1\nName: My_Plugin\nVersion: 2.5\n"
FORMATS = pytest.mark.parametrize(("name", "pack"), [("a.whl", zipped), ("a.tar.gz", tarred)])


def opened(tmp_path, name, data):
    return open_source(str(write(tmp_path, {name: data}) / name))


@pytest.mark.parametrize(
    ("files", "root", "dist", "version"),
    [
        ({"vllm/__init__.py": "", "src/kernel/__init__.py": ""}, ".", "vllm", None),
        ({"vllm/_version.py": "version: str\n__version__ = version = '3'"}, ".", "vllm", "3"),
        ({"vllm/_version.py": "__version__ = 'dev'"}, ".", "vllm", None),
        ({"src/vllm/_version.py": '__version__: str = "0.1.dev1"'}, "src", "vllm", "0.1.dev1"),
        ({"my_plugin/a.py": "", "PKG-INFO": PKG_INFO}, ".", "my-plugin", "2.5"),
        (
            {"src/p/__init__.py": "", "tests/__init__.py": "", "src/p.egg-info/PKG-INFO": PKG_INFO},
            "src",
            "my-plugin",
            "2.5",
        ),
        (  # A rebuild rewrites _version.py, and can leave an old egg-info behind.
            {
                "vllm/__init__.py": "",
                "vllm/_version.py": "__version__ = '2'",
                "vllm.egg-info/PKG-INFO": "Name: vllm\nVersion: 1\n",
            },
            ".",
            "vllm",
            "2",
        ),
    ],
)
def test_a_folder_is_used_where_it_is(tmp_path, files, root, dist, version):
    folder = write(tmp_path / "checkout", files)
    source = open_source(str(folder))
    assert (source.root, source.dist, source.version) == (folder / root, dist, version)
    assert cache.entries() == []


def test_the_package_folder_itself(tmp_path):
    source = open_source(write(tmp_path, {"vllm/__init__.py": ""}) / "vllm")
    assert (source.root, source.packages) == (tmp_path, ("vllm",))


def test_installed_is_found_without_being_imported(tmp_path, monkeypatch):
    write(tmp_path, {"my_plugin/__init__.py": "1/0", "my_plugin-2.5.dist-info/METADATA": PKG_INFO})
    monkeypatch.syspath_prepend(tmp_path)
    source = open_source("installed", dist="my-plugin")
    assert (source.root, source.version, source.packages) == (tmp_path, "2.5", ("my_plugin",))
    assert "my_plugin" not in sys.modules
    with pytest.raises(CompatError, match="other-plugin is not installed"):
        open_source("other-plugin==installed")


@pytest.mark.parametrize("spec", ["{}", "my-plugin==installed"])
def test_the_content_key_follows_every_edit(tmp_path, monkeypatch, spec):
    write(
        tmp_path, {"my_plugin/__init__.py": "A = 1", "my_plugin-2.5.dist-info/METADATA": PKG_INFO}
    )
    monkeypatch.syspath_prepend(tmp_path)
    source = open_source(spec.format(tmp_path))
    keys = [source.content_key()]
    for name, text in [("__init__.py", "A = 2"), ("b.py", ""), ("b.pyi", ""), ("c.diff", "")]:
        write(tmp_path / "my_plugin", {name: text})
        keys.append(source.content_key())
    assert len(set(keys)) == 5
    write(tmp_path / "my_plugin", {"__pycache__/b.pyc": "", "b.py": ""})
    assert source.content_key() == keys[-1]


@pytest.mark.parametrize(("name", "pack"), [("p-2.5.tar.gz", tarred), ("main.zip", zipped)])
def test_an_sdist_is_unwrapped_and_never_built(tmp_path, name, pack):
    setup = f"open({str(tmp_path / 'ran')!r}, 'w')"
    files = {"PKG-INFO": PKG_INFO, "setup.py": setup, "src/my_plugin/__init__.py": "A = 1"}
    source = opened(tmp_path, name, pack({f"p-2.5/{path}": text for path, text in files.items()}))
    assert (source.dist, source.version) == ("my-plugin", "2.5")
    assert (source.root / "my_plugin/__init__.py").read_text() == "A = 1"
    assert not (tmp_path / "ran").exists()


def test_a_wheel_is_laid_out_as_it_would_be_installed(tmp_path):
    source = opened(tmp_path, "a.whl", zipped({"vllm-1.data/purelib/vllm/a.py": "def broken(:"}))
    assert (source.root / "vllm/a.py").read_text() == "def broken(:"


def test_a_rebuilt_wheel_is_read_again(tmp_path):
    for code in ("A = 1", "A = 22"):
        source = opened(tmp_path, "vllm-1.0-py3-none-any.whl", wheel(code=code))
        assert (source.root / "vllm/__init__.py").read_text() == code


@pytest.mark.parametrize(
    "spec", ["", " ", "0.3x", "no/such.whl", ">=0.30", "==1", "a\0", "9" * 999]
)
def test_a_spec_that_means_nothing(spec):
    with pytest.raises(CompatError, match=r"neither a release|does not name a distribution"):
        open_source(spec)


@FORMATS
@pytest.mark.parametrize(
    "path", ["../out.py", "a/../../out.txt", "{}/out.py", "..\\o.py", "C:o.py"]
)
def test_a_path_that_escapes_is_refused(tmp_path, name, pack, path):
    with pytest.raises(CompatError, match="leads out of the archive"):
        opened(tmp_path, name, pack({"vllm/a.py": "", path.format(tmp_path): ""}))
    assert not list(tmp_path.rglob("*.py"))


def test_links_are_not_extracted(tmp_path):
    soft, hard = tarfile.TarInfo("vllm/soft.py"), tarfile.TarInfo("vllm/hard.py")
    soft.type, hard.type = tarfile.SYMTYPE, tarfile.LNKTYPE
    soft.linkname = hard.linkname = str(write(tmp_path, {"secret": "1"}) / "secret")
    link = zipfile.ZipInfo("vllm/soft.py")
    link.external_attr = stat.S_IFLNK << 16
    for name, data in {
        "a.tar.gz": tarred({soft: "", hard: "", "vllm/a.py": ""}),
        "a.whl": zipped({link: soft.linkname, "vllm/a.py": ""}),
    }.items():
        assert [path.name for path in opened(tmp_path, name, data).root.rglob("*.py")] == ["a.py"]


@FORMATS
@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_FILE_BYTES", 999),
        ("MAX_SOURCE_BYTES", 2999),
        ("MAX_MEMBERS", 2),
        ("MAX_ARCHIVE_BYTES", 9),
    ],
)
def test_limits(tmp_path, monkeypatch, name, pack, limit, value):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(CompatError, match=r"Refusing .* over"):
        opened(tmp_path, name, pack({f"vllm/m{n}.py": "#" * 1000 for n in range(3)}))
    assert cache.entries() == []


def test_compression_that_cannot_be_bounded_is_refused(tmp_path):
    info = zipfile.ZipInfo("vllm/a.py")
    info.compress_type = zipfile.ZIP_BZIP2
    with pytest.raises(CompatError, match="another compression than deflate"):
        opened(tmp_path, "a.whl", zipped({info: "A = 1"}))


def test_a_tar_header_cannot_claim_all_memory(tmp_path):
    info = tarfile.TarInfo("vllm/a.py")
    info.pax_headers = {"comment": "x" * 3_000_000}
    with pytest.raises(CompatError, match="header is over the limit"):
        opened(tmp_path, "a.tar.gz", tarred({info: ""}))


@FORMATS
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": "", "a.py/b.py": ""}, "cannot be a file's path"),
        ({"x" * 300 + ".py": ""}, "cannot be a file's path"),
        ({"x/" * 1500 + "a.py": ""}, "cannot be a file's path"),
        ({"README": ""}, "holds no Python files"),
    ],
)
def test_archives_that_make_no_sense(tmp_path, name, pack, files, message):
    with pytest.raises(CompatError, match=message):
        opened(tmp_path, name, pack(files))


@FORMATS
def test_a_truncated_archive(tmp_path, name, pack):
    data = pack({"vllm/a.py": "A = 1"})
    for length in (0, 3, len(data) // 2, len(data) - 4):
        with pytest.raises(CompatError, match="damaged or cut short"):
            opened(tmp_path, name, data[:length])


@FORMATS
@given(place=st.integers(0, 400), byte=st.integers(0, 255))
def test_a_changed_byte_is_harmless_or_refused(name, pack, place, byte):
    data = bytearray(pack({"vllm/a.py": "A = 1", "vllm/b.py": "A = 1"}))
    data[place % len(data)] = byte
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(CompatError):
        archive.extract_file(write(Path(folder), {name: bytes(data)}) / name, Path(folder, "out"))
        assert {path.read_text() for path in Path(folder, "out").rglob("*.py")} == {"A = 1"}
