import importlib
import pkgutil
import sys
from unittest import mock

import pytest

from one_patch import applied, on_platform
from vllm_compat_patches.attention import NAMELESS, probes

HAS_STRICT_LOOKUP = ">=0.11.1,!=0.12.*,!=0.13.*"


@pytest.fixture
def hpu_library():
    names = ["vllm_hpu_extension", "vllm_hpu_extension.ops", "vllm_hpu_extension.utils"]
    sys.modules.update(dict.fromkeys(names, mock.MagicMock()))
    yield
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize(
    "names", [pytest.param(n, marks=pytest.mark.vllm(r), id=r) for r, n in NAMELESS.items()]
)
def test_nameless_backends_get_a_static_name(names, hpu_library):
    backends = {pkgutil.resolve_name(symbol): name for symbol, name in names.items()}
    with applied("attention.get-name"):
        probes.get_name()
        for backend, name in backends.items():
            assert backend.get_name() == name
            assert "get_name" not in backend.__abstractmethods__
    for unpatched in [probes.get_name, *(backend.get_name for backend in backends)]:
        with pytest.raises(NotImplementedError):
            unpatched()


@pytest.mark.vllm(">=0.15")
def test_get_name_is_obsolete_and_its_names_are_upstreams():
    with applied("attention.get-name", expect="obsolete"):
        probes.get_name()
    symbol = "vllm.v1.attention.backends.mamba2_attn:Mamba2AttentionBackend"
    assert pkgutil.resolve_name(symbol).get_name() == NAMELESS[">=0.11,<0.15"][symbol]


@pytest.fixture
def out_of_tree():
    try:
        importlib.import_module("vllm.model_executor.layers.attention.attention")
    except ImportError:
        importlib.import_module("vllm.attention.layer")
    with on_platform("cpu"):
        yield


@pytest.mark.vllm(HAS_STRICT_LOOKUP)
def test_a_backend_with_its_own_name_builds_a_layer(out_of_tree):
    with applied("attention.backend-enum"):
        probes.backend_enum()
        layer = probes.build_layer("ASCEND")
        assert layer.backend is type(layer.backend).CUSTOM
        assert layer.attn_backend.get_name() == "ASCEND"
        assert probes.build_layer("FLASH_ATTN").backend.name == "FLASH_ATTN"
    with pytest.raises(ValueError, match="Unknown attention backend"):
        probes.backend_enum()


@pytest.mark.vllm(">=0.14")
@pytest.mark.parametrize("name", ["FLASH_ATN", "ASCEND"])
def test_a_config_still_refuses_unknown_names(out_of_tree, name):
    from vllm.config import AttentionConfig

    with applied("attention.backend-enum"):
        probes.build_layer("ASCEND")
        with pytest.raises(ValueError, match="Unknown attention backend"):
            AttentionConfig(backend=name)


@pytest.mark.vllm(HAS_STRICT_LOOKUP)
def test_backend_enum_leaves_cuda_alone(out_of_tree):
    with on_platform("cuda", "CUDA"), applied("attention.backend-enum", expect="skipped"):
        pass
