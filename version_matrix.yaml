# The pinned vLLM release and every tracked one. Quote versions: YAML reads 0.30 as a number.
format: 1
pinned: "0.35.0"
releases:
  - {vllm: "0.6.4.post1", tier: static}
  - {vllm: "0.7.2", tier: static}
  - {vllm: "0.11.0", tier: static}
  - {vllm: "0.11.2", tier: static}
  - {vllm: "0.12.0", tier: static}
  - {vllm: "0.13.0", tier: static}
  - {vllm: "0.14.0", tier: static}
  - {vllm: "0.14.1", tier: static}
  - {vllm: "0.15.1", tier: static}
  - {vllm: "0.16.0", tier: static}
  - {vllm: "0.17.0", tier: static}
  - {vllm: "0.17.1", tier: static}
  - {vllm: "0.18.0", tier: static}
  - {vllm: "0.18.1", tier: static}
  - {vllm: "0.19.1", tier: static}
  - {vllm: "0.20.2", tier: static}
  - {vllm: "0.21.0", tier: static}
  - {vllm: "0.22.1", tier: static}
  - {vllm: "0.23.0", tier: static}
  - {vllm: "0.24.0", tier: static}
  - {vllm: "0.25.1", tier: static}
  - {vllm: "0.26.0", tier: static}
  - {vllm: "0.27.1", tier: static}
  - {vllm: "0.28.0", tier: static}
  - {vllm: "0.29.0", tier: static}
  - {vllm: "0.30.0", tier: static}
  - {vllm: "0.31.0", tier: static}
  - {vllm: "0.32.0", tier: static}
  - {vllm: "0.33.0", tier: static}
  - {vllm: "0.34.0", tier: static}
  - {vllm: "0.35.0", tier: static}
