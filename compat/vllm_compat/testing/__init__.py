"""Test patches in a real vLLM engine with no accelerator."""


def reference_platform_plugin() -> str | None:
    return None
