"""Compiling edited text once, and not in every process of every start.

The cache is to an edited module what its ``.pyc`` is to the installed one, which is never written.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sys
import warnings
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType


def compile_text(path: str, text: str) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Upstream's invalid escapes are not ours.
        return compile(text, path, "exec", dont_inherit=True)


def _folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get("VLLM_CACHE_ROOT") or f"{home}/vllm"
    return Path(os.path.expanduser(root), "vllm_compat")


@lru_cache(maxsize=256)
def compile_cached(path: str, text: str) -> CodeType:
    key = hashlib.sha256(MAGIC_NUMBER + f"{sys.flags.optimize} {path} {text}".encode())
    file = _folder() / f"{key.hexdigest()[:32]}.code"
    with contextlib.suppress(OSError), file.open("rb") as stored:
        # The folder may be shared. Code that another user wrote there is not ours to run.
        if os.fstat(stored.fileno()).st_uid == os.geteuid():
            checksum, data = stored.read(key.digest_size), stored.read()
            if checksum == hashlib.sha256(key.digest() + data).digest():
                loaded: CodeType = marshal.loads(data)
                return loaded
    code = compile_text(path, text)
    if not sys.dont_write_bytecode:
        data = marshal.dumps(code)
        _store(file, hashlib.sha256(key.digest() + data).digest() + data)
    return code


def _store(file: Path, data: bytes) -> None:
    from tempfile import NamedTemporaryFile

    with contextlib.suppress(OSError):  # With no cache, each start compiles.
        file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, delete=False) as partial:
            partial.write(data)
        os.replace(partial.name, file)
