from importlib import metadata

from hypothesis import HealthCheck, settings

from vllm_compat._declare.versions import Range, release_of

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that are marked for other vLLM releases than the installed one."""
    try:
        release = release_of(metadata.version("vllm"))
    except metadata.PackageNotFoundError:
        release = None
    dropped = [
        item
        for item in items
        if any(not release or release not in Range(m.args[0]) for m in item.iter_markers("vllm"))
    ]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]
