"""A pack of edits to the real vLLM, each with an effect that a client can see."""

from vllm_compat import Patch, released


def patch(patch_id):
    return Patch(patch_id, why="A test.", remove_when=released(">=999"), required=True)


#: Every worker now draws this token alone.
TOKEN = 7
patch("test.function").edit(
    "vllm.model_executor.layers.logits_processor:LogitsProcessor.forward",
    old="if self.soft_cap is not None:",
    new=f"""
        logits[..., {TOKEN}] += 1000
        if self.soft_cap is not None:
    """,
)

# vLLM is half-way through this module when it loads its first plugin.
patch("test.config").edit(
    "vllm.config.cache:CacheConfig",
    old="is_attention_free: bool = False",
    new='''
        edited_field: int = 41
        """A field that upstream lacks."""
        is_attention_free: bool = False
    ''',
)
