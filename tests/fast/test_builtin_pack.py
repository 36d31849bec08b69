from vllm_compat._select.packs import load_pack


def test_only_a_patch_that_the_user_asked_for_can_stop_a_start():
    patches = load_pack("vllm_compat_patches").patches
    assert [patch.id for patch in patches if not patch.optional] == ["distributed.group-options"]
