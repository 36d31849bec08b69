"""What one start of vLLM has worked out from source, kept for its other processes and the next.

Like a ``.pyc``, an entry only saves time: one that is missing or damaged is worked out again.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sys
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any


def _file(key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get("VLLM_CACHE_ROOT") or f"{home}/vllm"
    name = hashlib.sha256(MAGIC_NUMBER + key.encode()).hexdigest()[:32]
    return Path(os.path.expanduser(root), "vllm_compat", name)


def load(key: str) -> Any:
    """None if nothing is stored."""
    with contextlib.suppress(OSError), _file(key).open("rb") as stored:
        # The folder may be shared. Code that another user wrote there is not ours to run.
        if os.fstat(stored.fileno()).st_uid == os.geteuid():
            checksum, data = stored.read(32), stored.read()
            if checksum == hashlib.sha256(data).digest():
                return marshal.loads(data)
    return None


def store(key: str, value: Any) -> None:
    if sys.dont_write_bytecode:
        return
    from tempfile import NamedTemporaryFile

    file, data = _file(key), marshal.dumps(value)
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, delete=False) as partial:
            partial.write(hashlib.sha256(data).digest() + data)
        os.replace(partial.name, file)
