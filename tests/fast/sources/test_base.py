"""Which vLLM a plugin was written for."""

import pytest

from index_server import tarred, wheel, write
from vllm_compat import CompatError
from vllm_compat._fetch import infer_base, open_source

PACKAGE = {"acme/__init__.py": "import vllm"}


def project(*requirements, version="1.0"):
    return f'[project]\nname = "acme"\nversion = "{version}"\ndependencies = {list(requirements)}\n'


def inferred(folder, files, given="."):
    return infer_base(open_source(write(folder, {**PACKAGE, **files}) / given))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", project("vllm-ascend==0.9.0", "not-vllm==0.9.0", "vLLM[x] == 0.22.0")),
        ("pyproject.toml", project("vllm>=0.22.0,<=0.22.0; sys_platform == 'linux'")),
        ("pyproject.toml", project("vllm @ git+https://a.invalid/org/vllm.git@v0.22.0")),
        ("pyproject.toml", '[project.optional-dependencies]\nvllm = ["vllm==0.22.0"]'),
        ("pyproject.toml", project("vllm>=0.20") + '[tool.uv.sources]\nvllm = {rev = "v0.22.0"}'),
        ("pyproject.toml", '[tool.poetry.dependencies]\nvllm = "0.22.0"'),
        ("pyproject.toml", '[tool.poetry.dependencies]\nvllm = {version = "^0.22.0"}'),
        ("setup.cfg", "[options]\ninstall_requires =\n  torch\n  vllm==0.22.0"),
        ("setup.py", "raise SystemExit\nsetup(install_requires=['vllm==0.22.0'])"),
        ("setup.py", "VLLM_VERSION = '0.22.0'\nsetup(install_requires=[f'vllm=={VLLM_VERSION}'])"),
        ("requirements.txt", "\ufeff# vllm==0.21.0\r\n\r\nvllm==0.22.0  # not vllm==0.23.0\r\n"),
        ("requirements.txt", "vllm==0.22.0 \\\n  --hash=sha256:00\r\n".encode("utf-16")),
        ("requirements.txt", "https://a.invalid/vllm-0.22.0%2Bcpu-cp38-abi3-linux_x86_64.whl"),
        ("requirements.txt", "vllm~=0.22.0"),
        ("requirements/common.txt", "vllm>=0.22.0,<0.23"),
        ("uv.lock", '[[package]]\nname = "vllm"\nversion = "0.22.0"'),
        (".github/vllm-release-tag.commit", "v0.22.0\n"),
        ("VLLM_VERSION", "0.22.0"),
        ("Dockerfile.npu", "ARG VLLM_ACME_TAG=v0.9.0\nARG VLLM_TAG=v0.22.0"),
        (".cd/Dockerfile", "ARG VLLM_PROJECT_COMMIT=v0.22.0"),
        ("docker/Dockerfile", "FROM vllm/vllm-openai:v0.22.0-cu129"),
        ("Dockerfile", "RUN git clone -b v0.22.0 https://a.invalid/org/vllm.git"),
        ("install.sh", 'VLLM_VERSION="0.22.0"'),
    ],
)
def test_one_file_decides(tmp_path, name, text):
    base = inferred(tmp_path, {name: text})
    assert base.version == "0.22.0"
    assert base.reason.endswith(f" in {name}.")


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"pyproject.toml": project(version="0.22.0rc1")}, "0.22.0"),
        ({"pyproject.toml": project("vllm>=0.20", version="0.22.1.post1")}, "0.22.1"),
        ({"setup.py": "setup(version='0.22.0')"}, "0.22.0"),
        ({"acme/__init__.py": "__version__ = '0.22.0'"}, "0.22.0"),
        ({"acme/_version.py": "__version__ = version = '0.22.1.dev4+g12ab'"}, "0.22.0"),
    ],
)
def test_a_plugin_that_is_numbered_like_vllm(tmp_path, files, version):
    base = inferred(tmp_path, files)
    assert base.version == version
    assert "own version" in base.reason


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": project("vllm==0.22.0", version="0.12.0")},
        {"requirements.txt": "vllm==0.22.0", "Dockerfile": "ARG VLLM_TAG=v0.21.0"},
        {"requirements.txt": "vllm==0.22.0", "docs/requirements.txt": "vllm==0.21.0"},
        {"requirements.txt": "vllm==0.22.0", "requirements-cpu.txt": "vllm==0.22.0+cpu"},
        {"requirements.txt": "vllm~=0.22.0", "Dockerfile": "ARG VLLM_TAG=v0.21.0"},
        {"requirements.txt": "vllm==0.22.0", "a.egg-info/PKG-INFO": "Requires-Dist: vllm==0.21.0"},
        {
            "pyproject.toml": project(version="0.22.0rc1"),
            "Dockerfile.a": "ARG VLLM_TAG=v0.21.0",
            "Dockerfile.b": "ARG VLLM_TAG=v0.22.0",
        },
    ],
)
def test_stronger_evidence_wins(tmp_path, files):
    assert inferred(tmp_path, files).version.removesuffix("+cpu") == "0.22.0"


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({}, "nothing that names a version"),
        ({"pyproject.toml": project("vllm", version="0.1.0")}, "its own version is 0.1.0"),
        ({"requirements.txt": "vllm>=1" + "0" * 9000}, "nothing"),
        ({"requirements.txt": "vllm>=0.20"}, "vllm>=0.20 in requirements.txt"),
        ({"requirements.txt": "vllm>=0.20,!=0.21.*"}, "in requirements.txt"),
        ({"pyproject.toml": project("vllm>=0.20,<0.23", version="0.12.0")}, "0.12.0"),
        ({"pyproject.toml": project("vllm>=0.23"), "VLLM_VERSION": "0.22.0"}, "0.22.*0.23"),
        (
            {"pyproject.toml": project("vllm==0.22.0"), "requirements.txt": "vllm==0.21.0"},
            "vllm==0.22.0 in pyproject.toml; vllm==0.21.0 in requirements.txt",
        ),
        (
            {"Dockerfile.a": "ARG VLLM_TAG=v0.21.0", "Dockerfile.b": "ARG VLLM_TAG=v0.22.0"},
            "Dockerfile.a.*Dockerfile.b",
        ),
        ({"pyproject.toml": "[project"}, "Cannot read .*pyproject.toml"),
        ({"pyproject.toml": "project = 1\ntool = [2]", "uv.lock": "package = 3"}, "nothing"),
    ],
)
def test_a_choice_is_left_to_the_user(tmp_path, files, found):
    with pytest.raises(CompatError, match=f"{found}.*--base"):
        inferred(tmp_path, files)


@pytest.mark.parametrize("given", [".", "src", "src/acme"])
def test_the_checkout_around_a_package_counts(tmp_path, given):
    write(tmp_path, {"src/acme/__init__.py": "", "pyproject.toml": project("vllm==0.22.0")})
    assert infer_base(open_source(tmp_path / given)).version == "0.22.0"


def test_a_wheel_an_sdist_a_release_and_an_installed_copy(tmp_path, index, monkeypatch):
    requires = "Requires-Dist: vllm (==0.22.0+cpu)\n"
    metadata = f"{requires}\nThe description says vllm==0.21.0.\n"
    index.publish(name="acme", metadata=metadata)
    sdist = {"acme-1/src/acme/__init__.py": "", "acme-1/requirements.txt": "vllm==0.22.0+cpu"}
    write(tmp_path, {"a.whl": wheel(name="acme", metadata=metadata), "a.tar.gz": tarred(sdist)})
    site = {**PACKAGE, "acme-1.dist-info/METADATA": f"Name: acme\nVersion: 1\n{requires}"}
    monkeypatch.syspath_prepend(write(tmp_path / "site", site))
    for spec in (tmp_path / "a.whl", tmp_path / "a.tar.gz", "acme==1.0", "acme==installed"):
        assert infer_base(open_source(spec)).version == "0.22.0+cpu"
