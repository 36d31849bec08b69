"""The names of attention backends."""

from __future__ import annotations

from vllm_compat import Patch, out_of_tree, released, source_contains, source_lacks
from vllm_compat_patches._vendors import neither_cuda_nor_rocm

_V0, _V1 = "vllm.attention.backends", "vllm.v1.attention.backends"
_HPU = f"{_V0}.hpu_attn:HPUAttentionBackend"
_MAMBA2 = f"{_V1}.mamba2_attn:Mamba2AttentionBackend"
#: By range, the backends that lack a name, each with the one that upstream gave it later.
NAMELESS = {
    ">=0.6.4,<0.6.5": {
        _HPU: "HPU_ATTN",
        f"{_V0}.blocksparse_attn:BlocksparseFlashAttentionBackend": "BLOCK_SPARSE_FLASH_ATTN",
    },
    ">=0.11,<0.15": {
        f"{_V1}.mamba1_attn:Mamba1AttentionBackend": "MAMBA1_ATTN",
        _MAMBA2: "MAMBA2_ATTN",
        f"{_V1}.gdn_attn:GDNAttentionBackend": "GDN_ATTN",
        f"{_V1}.linear_attn:LinearAttentionBackend": "LINEAR_ATTN",
        f"{_V1}.short_conv_attn:ShortConvAttentionBackend": "SHORT_CONV_ATTN",
        f"{_V1}.mla.indexer:DeepseekV32IndexerBackend": "DEEPSEEK_V32_INDEXER",
    },
}

get_name = Patch(
    "attention.get-name",
    why=(
        "Some attention backends inherit a get_name that raises NotImplementedError: HPU and "
        "blocksparse on 0.6.4, the Mamba family and the DeepSeek V3.2 indexer on 0.11 to 0.14. "
        "Each gets the name that upstream gave it later."
    ),
    remove_when=source_contains(_HPU, "def get_name") | source_contains(_MAMBA2, "def get_name"),
    upstream="https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/backends/mamba2_attn.py",
    when=neither_cuda_nor_rocm,
    optional=True,
)
get_name.probe(f"{__name__}.probes:get_name")


def _returning(name: str) -> staticmethod[[], str]:
    return staticmethod(lambda: name)


for _versions, _names in NAMELESS.items():
    for _backend, _name in _names.items():
        get_name.add(f"{_backend}.get_name", _returning(_name), versions=_versions)

_OLD_LAYER = "vllm.attention.layer:Attention.__init__"
_LAYER = "vllm.model_executor.layers.attention.attention:Attention.__init__"
_STRICT_LOOKUP = "AttentionBackendEnum["

backend_enum = Patch(
    "attention.backend-enum",
    why=(
        "Attention looks its backend's name up in vLLM's own enum, so an out-of-tree backend with "
        "a name of its own cannot build a layer. The layer now records such a backend as CUSTOM. "
        "The enum gains no member, and a configuration still refuses names that it lacks."
    ),
    remove_when=source_lacks(_LAYER, _STRICT_LOOKUP)
    | (released(">=0.14") & source_lacks(_OLD_LAYER, _STRICT_LOOKUP)),
    upstream="https://github.com/vllm-project/vllm-ascend/issues/4197",
    when=out_of_tree,
    optional=True,
)
backend_enum.probe(f"{__name__}.probes:backend_enum")

# 0.12 and 0.13 tolerate unknown names.
for _layer, _versions in {_OLD_LAYER: ">=0.11.1,<0.16,!=0.12.*,!=0.13.*", _LAYER: ">=0.16"}.items():
    backend_enum.edit(
        _layer,
        old="AttentionBackendEnum[self.attn_backend.get_name()]",
        new="AttentionBackendEnum.__members__.get("
        "self.attn_backend.get_name(), AttentionBackendEnum.CUSTOM)",
        versions=_versions,
    )
