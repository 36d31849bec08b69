# The pinned vLLM release and every tracked one. docs/matrix.md explains each key.
# Quote versions: other YAML readers take 0.30 for a number.
format: 1
pinned: "0.35.0"

# From here on, the newest patch release of every minor is tracked. Any other release is listed
# because a patch or a vllm-ascend release is tied to it.
track_from: "0.11"

releases:
  - vllm: "0.6.4.post1"
    tier: installed
    python: ">=3.9"
    torch: "2.5.1"
    resolve_as_of: "2024-11-22"
    # outlines needs it. Its releases of that time are gone, and the name was taken again in 2025.
    without: [pyairports]
    requires: [setuptools]  # Its Triton imports this without asking for it.
  - vllm: "0.7.2"
    tier: installed
    python: ">=3.9"
    torch: "2.5.1"
    resolve_as_of: "2025-02-13"
  - vllm: "0.11.0"
    tier: installed
    python: ">=3.9,<3.14"
    torch: "2.8.0"
    vllm_ascend: "0.11.0"
    ascend_python: ">=3.9,<3.12"
    ascend_torch: "2.7.1"
    torch_npu: "2.7.1.post1"
    cann: "8.3.RC2"
    resolve_as_of: "2025-10-11"
  - {vllm: "0.11.2", tier: static, python: ">=3.10,<3.14", torch: "2.9.0"}
  - {vllm: "0.12.0", tier: static, python: ">=3.10,<3.14", torch: "2.9.0"}
  - vllm: "0.13.0"
    tier: static
    python: ">=3.10,<3.14"
    torch: "2.9.0"
    vllm_ascend: "0.13.0"
    ascend_python: ">=3.10,<3.12"
    ascend_torch: "2.8.0"
    torch_npu: "2.8.0.post2"
    cann: "8.5.0"
  - vllm: "0.14.0"
    tier: installed
    python: ">=3.10,<3.14"
    torch: "2.9.1"
    resolve_as_of: "2026-01-27"
  - vllm: "0.14.1"
    tier: static
    python: ">=3.10,<3.14"
    torch: "2.9.1"
    vllm_ascend: "0.14.0rc1"
    ascend_python: ">=3.10,<3.12"
    ascend_torch: "2.9.0"
    torch_npu: "2.9.0"
    cann: "8.5.0"
  - {vllm: "0.15.1", tier: static, python: ">=3.10,<3.14", torch: "2.9.1"}
  - {vllm: "0.16.0", tier: static, python: ">=3.10,<3.14", torch: "2.9.1"}
  - vllm: "0.17.0"
    tier: installed
    python: ">=3.10,<3.14"
    torch: "2.10.0"
    resolve_as_of: "2026-03-14"
  - {vllm: "0.17.1", tier: static, python: ">=3.10,<3.14", torch: "2.10.0"}
  - vllm: "0.18.0"
    tier: installed
    python: ">=3.10,<3.14"
    torch: "2.10.0"
    vllm_ascend: "0.18.0"
    ascend_python: ">=3.10,<3.12"
    ascend_torch: "2.9.0"
    torch_npu: "2.9.0"
    cann: "8.5.1"
    resolve_as_of: "2026-03-27"
  - {vllm: "0.18.1", tier: static, python: ">=3.10,<3.14", torch: "2.10.0"}
  - {vllm: "0.19.1", tier: static, python: ">=3.10,<3.14", torch: "2.10.0"}
  - {vllm: "0.20.2", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - {vllm: "0.21.0", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - {vllm: "0.22.1", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - vllm: "0.23.0"
    tier: installed
    python: ">=3.10,<3.15"
    torch: "2.11.0"
    vllm_ascend: "0.23.0"
    ascend_python: ">=3.10,<3.13"
    ascend_torch: "2.10.0"
    torch_npu: "2.10.0.post4"
    cann: "9.1.0"
    resolve_as_of: "2026-06-20"
  - {vllm: "0.24.0", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - {vllm: "0.25.1", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - {vllm: "0.26.0", tier: static, python: ">=3.10,<3.15", torch: "2.11.0"}
  - {vllm: "0.27.1", tier: static, python: ">=3.10,<3.15", torch: "2.13.0"}
  - {vllm: "0.28.0", tier: engine, python: ">=3.10,<3.15", torch: "2.13.0"}
  - {vllm: "0.29.0", tier: static, python: ">=3.10,<3.15", torch: "2.13.0"}
  - {vllm: "0.30.0", tier: static, python: ">=3.10,<3.15", torch: "2.13.0"}
  - {vllm: "0.31.0", tier: static, python: ">=3.10,<3.15", torch: "2.13.0"}
  - {vllm: "0.32.0", tier: static, python: ">=3.11,<3.15", torch: "2.13.0"}
  - {vllm: "0.33.0", tier: installed, python: ">=3.11,<3.15", torch: "2.14.0"}
  - {vllm: "0.34.0", tier: installed, python: ">=3.11,<3.15", torch: "2.14.0"}
  - vllm: "0.35.0"
    tier: engine
    python: ">=3.11,<3.15"
    torch: "2.14.0"
    requires: ["ray>=2.61"]  # For the engine tests on a Ray cluster.
    vllm_ascend: "0.35.0rc1"
    ascend_python: ">=3.12,<3.13"
    ascend_torch: "2.13.0+cpu"
    torch_npu: "2.13.0.post1+dev20261216"
    cann: "9.2.1"

# Patches that target another distribution are checked on these releases of it.
companions:
  vllm-ascend: ["0.13.0", "0.18.0", "0.23.0", "0.35.0rc1"]
  vllm-omni: ["0.26.0", "0.28.0", "0.30.0"]
