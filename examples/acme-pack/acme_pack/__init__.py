from collections.abc import Callable

from vllm_compat import Patch, has_parameter

RANDOM_UUID = "vllm.utils:random_uuid"

prefixed_ids = Patch(
    "acme.prefixed-ids",
    why="Acme's log pipeline routes a request by the prefix of its id.",
    remove_when=has_parameter(RANDOM_UUID, "prefix"),
)


@prefixed_ids.wrap(RANDOM_UUID, versions=">=0.11")
def prefixed(original: Callable[[], str]) -> Callable[[], str]:
    def random_uuid() -> str:
        return f"acme{original()}"

    return random_uuid


@prefixed_ids.probe
def ids_have_the_prefix() -> None:
    from vllm.utils import random_uuid

    assert random_uuid().startswith("acme")
