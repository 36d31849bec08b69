"""Making tracebacks, ``inspect``, Triton and ``torch.compile`` read the edited text.

All of them read through `linecache`, but for the interpreter's report of an uncaught exception.
"""

from __future__ import annotations

import io
import linecache
import sys
import threading
import traceback
from typing import Any

_texts: dict[str, str] = {}
_read_from_disk = linecache.updatecache


def text_of(file: str) -> str | None:
    return _texts.get(file)


def show(file: str, text: str | None) -> None:
    """Have a file read as this text, or with None as it is on disk."""
    linecache.cache.pop(file, None)
    if text is None:
        _texts.pop(file, None)
        if not _texts:
            _uninstall()
        return
    _texts[file] = text
    _install()
    _update_cache(file)


def _update_cache(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
    """Anyone may clear the cache, and the file on disk would then be read at the wrong lines."""
    text = _texts.get(filename)
    if text is None:
        return _read_from_disk(filename, module_globals)
    lines = io.StringIO(text).readlines()
    linecache.cache[filename] = len(text), None, lines, filename  # No time, so never stale.
    return lines


def _install() -> None:
    if linecache.updatecache is _read_from_disk:
        linecache.updatecache = _update_cache
    if sys.version_info < (3, 13):
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = _report
        if threading.excepthook is threading.__excepthook__:
            threading.excepthook = _report_in_thread


def _uninstall() -> None:
    if linecache.updatecache is _update_cache:
        linecache.updatecache = _read_from_disk
    if sys.excepthook is _report:
        sys.excepthook = sys.__excepthook__
    if threading.excepthook is _report_in_thread:
        threading.excepthook = threading.__excepthook__


def _through_edits(error: BaseException | None) -> str | None:
    """The traceback, if it passes through an edited file."""
    report = "".join(traceback.format_exception(error))
    return report if any(f'"{file}"' in report for file in list(_texts)) else None


def _report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    report = _through_edits(error)
    if report and sys.stderr:
        print(report, end="", file=sys.stderr, flush=True)
    else:
        sys.__excepthook__(kind, error, trace)


def _report_in_thread(arguments: threading.ExceptHookArgs) -> None:
    report = arguments.exc_type is not SystemExit and _through_edits(arguments.exc_value)
    if report and sys.stderr:
        name = arguments.thread.name if arguments.thread else threading.get_ident()
        print(f"Exception in thread {name}:\n{report}", end="", file=sys.stderr, flush=True)
    else:
        threading.__excepthook__(arguments)
