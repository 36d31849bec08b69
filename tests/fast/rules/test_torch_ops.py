from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

OP = "def fuse_impl({}): ...\ndirect_register_custom_op(\n op_name='fuse',\n op_func=fuse_impl,\n)"
OLD, GONE = OP.format("a"), "def fuse_impl(a): ...\ncustom_ops = ['fuse', 'vllm::fuse']"


def calling(*lines, top=""):
    body = "".join(f"\n    {line}" for line in lines)
    return f"import torch\n{top}\ndef new(*args, **kwargs):{body}"


CASES = [
    Upgrade(
        "it is no longer registered",
        OLD,
        GONE,
        calling("torch.ops.vllm.fuse(1)  # here", "torch.ops.vllm.fuse.default  # here"),
        "missing",
        finding={
            "contact": "call",
            "change": "torch.ops.vllm.fuse is no longer registered",
            "detail": "registers `torch.ops.vllm.fuse`, so using it raises AttributeError",
        },
    ),
    Upgrade("it moves", OLD, {"n": OLD}, calling("torch.ops.vllm.fuse(1)"), "ok"),
    Upgrade(
        "it takes more",
        OLD,
        OP.format("a, b"),
        calling("torch.ops.vllm.fuse(1)  # here"),
        "signature",
        finding={"change": "vllm.m:fuse_impl gained `b`"},
    ),
    Upgrade(
        "it was registered by a decorator",
        "@torch.library.custom_op('vllm::fuse', mutates_args=())\ndef fuse(a): ...",
        GONE,
        calling("torch.ops.vllm.fuse(1)  # here"),
        "missing",
    ),
    Upgrade("vLLM never had it", GONE, GONE, calling("torch.ops.vllm.fuse(1)"), "ok"),
    Upgrade(
        "the plugin registers it too",
        OLD,
        GONE,
        calling("torch.ops.vllm.fuse(1)", top="torch.library.define('vllm::fuse', '')"),
        "ok",
    ),
    Upgrade(
        "the error is caught",
        OLD,
        GONE,
        calling("try:", "    torch.ops.vllm.fuse(1)", "except AttributeError:", "    pass"),
        "ok",
    ),
    Upgrade("a comment", OLD, GONE, calling("pass  # As torch.ops.vllm.fuse does."), "ok"),
]
