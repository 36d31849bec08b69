"""A published vllm-ascend, whole, on a machine with no NPU. Only device libraries are stand-ins."""

import os
import platform
import shutil
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest import mock

from vllm_compat._fetch import open_source
from vllm_compat._select.matrix import load_matrix

RELEASES = ("0.35.0rc1", "0.23.0")
#: For each chip, its name in a build of vllm-ascend and a SoC version of torch_npu's.
CHIPS = {"310P": ("_310P", 202), "A2": ("A2", 221), "A3": ("A3", 253)}
MACHINES = {"x86": "x86_64", "ARM": "aarch64"}
_DEVICE_LIBRARIES = (
    *("torch_npu", "torchair", "npugraph_ex", "acl", "cann_ops_nn", "cann_ops_transformer"),
    *("fla_npu", "triton.language.extra.cann", "vllm_ascend.vllm_ascend_C"),
)
#: Imported but never called here. The pinned vLLM, whose environment this runs in, lacks them.
_UNUSED_LIBRARIES = ("scipy", "gguf")
#: Loaded once, before any fork. None of them depends on vLLM's platform.
_COMMON = (
    *("torch", "torch._dynamo", "torch._inductor.compile_fx", "triton", "numba", "fastapi"),
    *("transformers.modeling_utils", "transformers.processing_utils", "torchvision", "aiohttp"),
    *("transformers.models.auto.processing_auto", "openai.types.responses", "openai.types.chat"),
    *("compressed_tensors", "xgrammar"),
)


def load_common_libraries():
    for name in _COMMON:
        import_module(name)


def _add_metadata(folder, name, version):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


class Stack:
    """vllm-ascend and its vLLM in one folder. As on Ascend, that vLLM has no compiled extension."""

    def __init__(self, folder, release, vllm=None):
        self.release, self.folder = release, folder
        self.row = next(row for row in load_matrix().releases if row.vllm_ascend == release)
        self.site = folder / "site"
        vllm = vllm or self.row.vllm
        for source in (open_source(vllm), open_source(release, dist="vllm-ascend")):
            shutil.copytree(source.root, self.site, dirs_exist_ok=True)
        (metadata,) = self.site.glob("vllm-*.dist-info/METADATA")
        version = f"\nVersion: {vllm}"
        metadata.write_text(metadata.read_text().replace(version, f"{version}+empty", 1))

    def build_for(self, chip):
        file = self.site / "vllm_ascend/_build_info.py"
        file.write_text(f"__device_type__ = {CHIPS[chip][0]!r}\n")
        # Its bytecode is checked by size and second, which two builds can share.
        for compiled in file.parent.glob("__pycache__/_build_info.*"):
            compiled.unlink()

    def operators_variables(self):
        """A shell on that machine: CANN is sourced, and pip shows Ascend's torch and torch_npu."""
        drivers = self.folder / "drivers"
        _add_metadata(drivers, "torch", self.row.ascend_torch)
        _add_metadata(drivers, "torch_npu", self.row.torch_npu)
        (drivers / "libascendcl.so").touch()
        return {"PYTHONPATH": f"{self.site}{os.pathsep}{drivers}", "LD_LIBRARY_PATH": str(drivers)}

    def enter(self, chip, machine):
        """Turn this process into one of that machine, for good."""
        assert "vllm" not in sys.modules, "tests/ascend needs a pytest process of its own"
        sys.path.insert(0, str(self.site))
        sys.meta_path.append(_StandIns())
        platform.machine = lambda: MACHINES[machine]
        os.environ.pop("TRITON_INTERPRET", None)
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        if chip != "310P":  # The others have triton-ascend. This makes vLLM accept our Triton.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        _register_npu(CHIPS[chip][1])


class _Anything(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, mock.MagicMock(name=f"{self.__name__}.{name}"))
        return getattr(self, name)


class _StandIns:
    def find_spec(self, name, path=None, target=None):
        libraries = (*_DEVICE_LIBRARIES, *_UNUSED_LIBRARIES)
        if any(f"{name}.".startswith(f"{library}.") for library in libraries):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Anything(spec.name)

    def exec_module(self, module):
        pass


class _HcclOptions:
    def __init__(self):
        self.hccl_config = {}


#: For each HCCL group that this process has made, its hccl_config and its timeout in seconds.
HCCL_GROUPS = []


def _gloo_as_hccl(common, options):
    from torch.distributed import ProcessGroupGloo

    HCCL_GROUPS.append((options.hccl_config if options else {}, common.timeout.total_seconds()))
    return ProcessGroupGloo(common.store, common.group_rank, common.group_size, common.timeout)


def _register_npu(soc_version):
    """What importing torch_npu does to torch, as far as a worker's start depends on it."""
    import torch

    npu = import_module("torch_npu.npu")
    npu.get_soc_version = lambda: soc_version
    npu.is_available = lambda: True
    npu.device_count = lambda: 2
    npu.current_device = lambda: 0
    npu.Stream, npu.Event = type("Stream", (), {}), type("Event", (), {})
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    import_module("torch_npu._C._distributed_c10d").ProcessGroupHCCL.Options = _HcclOptions
    torch.distributed.is_hccl_available = lambda: True
    torch.distributed.Backend.register_backend(
        "hccl", _gloo_as_hccl, extended_api=True, devices=["cpu"]
    )
