"""For probes: keeping a failure to set the scene apart from the defect itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_compat import CannotRun, CompatError


@contextmanager
def preparing(what: str) -> Iterator[None]:
    """An error in this block says nothing about the defect, so the probe cannot tell."""
    try:
        yield
    except CompatError:
        raise
    except Exception as error:
        raise CannotRun(f"cannot prepare {what}: {type(error).__name__}: {error}") from error
