"""Applying one built-in patch through the real runtime, on a platform of the test's choosing."""

import os
from contextlib import contextmanager
from unittest import mock

import vllm_compat
from vllm_compat._select.packs import load_pack


def platform_class(device_type, kind="OOT", **attributes):
    from vllm.platforms.interface import Platform, PlatformEnum

    names = {"device_type": device_type, "device_name": device_type}
    return type("TestPlatform", (Platform,), {"_enum": PlatformEnum[kind], **names, **attributes})


@contextmanager
def on_platform(device_type, kind="OOT", **attributes):
    """Import vLLM's modules before this: they keep the platform that they first saw."""
    import vllm.platforms

    # Before 0.7 the platform is a plain global.
    name = (
        "_current_platform" if "_current_platform" in vars(vllm.platforms) else "current_platform"
    )
    platform = platform_class(device_type, kind, **attributes)()
    with mock.patch.object(vllm.platforms, name, platform):
        yield platform


def state_of(patch_id):
    return next(record.state for record in vllm_compat.status() if record.id == patch_id)


@contextmanager
def applied(patch_id, expect="active"):
    others = [p.id for p in load_pack("vllm_compat_patches").patches if p.id != patch_id]
    with mock.patch.dict(os.environ, VCOMPAT_DISABLE=",".join(others)):
        try:
            (record,) = (record for record in vllm_compat.apply() if record.id == patch_id)
            assert record.state == expect, record.reason
            yield
        finally:
            vllm_compat.revert()
