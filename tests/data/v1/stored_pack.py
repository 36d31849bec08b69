"""A pack for the toy releases. The lock beside it has both of them as reviewed."""

from vllm_compat import Patch, exists, missing, released

changed = Patch("toy.changed", why="Its body changes.", remove_when=released(">=99"))
changed.replace("vllm.ops:edited", lambda x: 1)
changed.replace("vllm.core:Scheduler.create", classmethod(lambda cls, config: 1))

added = Patch("toy.added", why="Upstream gains its own.", remove_when=exists("vllm.math:relocated"))
added.add("vllm.ops:extra", print)

ended = Patch("toy.ended", why="Its target goes.", remove_when=missing("vllm.ops:dropped"))


@ended.wrap("vllm.ops:dropped", versions="<2")
def wrapper(original):
    return lambda x: original(x)
