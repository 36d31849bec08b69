"""Installing the 310P collectives of a published vllm-ascend alone, beside any vLLM release."""

import sys
from contextlib import contextmanager
from importlib import invalidate_caches
from unittest import mock

from vllm_compat._fetch import open_source

# What a module that imports torch_npu is asked for by the files under test.
_STAND_INS = {
    "utils.py": (
        "import enum\n"
        "from vllm_ascend import _build_info\n"
        "AscendDeviceType = enum.Enum('AscendDeviceType', 'A2 A3 _310P A5')\n"
        "def get_ascend_device_type(): return AscendDeviceType[_build_info.__device_type__]\n"
    ),
}
_PUBLISHED = (
    "cpu_binding.py",
    "device/*.py",
    "patch/*/patch_distributed.py",
)


def install(folder, version, chip):
    published = open_source(version, dist="vllm-ascend").root / "vllm_ascend"
    files = {
        path.relative_to(published): path.read_text()
        for pattern in _PUBLISHED
        for path in published.glob(pattern)
    }
    files |= {**_STAND_INS, "_build_info.py": f"__device_type__ = {chip!r}\n"}
    for name, text in files.items():
        path = folder / "vllm_ascend" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        for package in path.relative_to(folder).parents[:-1]:
            (folder / package / "__init__.py").touch()
    metadata = folder / f"vllm_ascend-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: vllm-ascend\nVersion: {version}\n")


@contextmanager
def ascend(folder, version="0.35.0rc1", chip="A2"):
    install(folder, version, chip)
    invalidate_caches()
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] == "vllm_ascend"]:
            del sys.modules[name]
