"""The type checker ty, as a language server over a scratch folder. Only this module runs it.

It gets no environment, an empty folder for site-packages and our settings alone, so that its
answers depend on nothing but the files that it is given.
"""

from __future__ import annotations

import contextlib
import enum
import json
import re
import subprocess
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from inspect import Signature
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from vllm_compat._contacts.typed.model import UNKNOWN, Type
from vllm_compat._contacts.typed.notation import read_hover, read_signature, read_type
from vllm_compat._contacts.typed.spans import Point
from vllm_compat._errors import CompatError

MAX_SECONDS = 900
_PYTHON = "3.13"
#: For its jemalloc. It only grows until it is ended, and would spend much time on page faults.
_ALLOCATOR = "thp:always,narenas:1,dirty_decay_ms:-1,muzzy_decay_ms:-1"
# Comments by which a file would silence the checker, or bring settings of its own.
_DIRECTIVE = re.compile(rb"(#\s*(?:(?:ty|type)(?=:)|//(?=/))).")
_FOUND = re.compile(r", found `(.*)`$")
# None is mostly ruled out in ways that types do not show, and a plain Module may have anything.
_NOISE = re.compile(r"(?:type|on|found) `(?:None|Module)`|type `Module \| None`")


class CheckerError(CompatError):
    """The type checker failed, on one file or for good."""


class Fault(enum.Enum):
    NO_ATTRIBUTE = enum.auto()
    #: At the call.
    TOO_FEW = enum.auto()
    #: At the argument that finds no parameter.
    TOO_MANY = enum.auto()
    ARGUMENT_TYPE = enum.auto()
    READ_ONLY = enum.auto()
    #: A value does not support what is done with it.
    USE = enum.auto()


#: What the code does with the value, for each complaint of that kind.
_USES = {
    "index-out-of-bounds": "indexes it past its end",
    "invalid-assignment": "assigns to it",
    "invalid-await": "awaits it",
    "invalid-base": "subclasses it",
    "invalid-context-manager": "uses it in a `with`",
    "invalid-match-pattern": "matches it as a class",
    "not-callable": "calls it",
    "not-iterable": "iterates over it",
    "not-subscriptable": "indexes it",
    "redundant-condition": "tests its truth",
    "unsupported-operator": "computes with it",
    "unused-coroutine": "does not await it",
}
_FAULTS = {
    "missing-attribute": Fault.NO_ATTRIBUTE,
    "missing-union-attribute": Fault.NO_ATTRIBUTE,
    "missing-argument": Fault.TOO_FEW,
    "no-matching-overload": Fault.TOO_FEW,
    "parameter-already-assigned": Fault.TOO_MANY,
    "positional-only-parameter-as-kwarg": Fault.TOO_MANY,
    "too-many-positional-arguments": Fault.TOO_MANY,
    "unknown-argument": Fault.TOO_MANY,
    "invalid-argument-type": Fault.ARGUMENT_TYPE,
    **dict.fromkeys(_USES, Fault.USE),
}
#: These share the code of other assignments.
_BY_WORDS = {"read-only": Fault.READ_ONLY, "assign to unresolved attribute": Fault.NO_ATTRIBUTE}


class Complaint(NamedTuple):
    fault: Fault
    start: Point
    end: Point
    #: The type of an argument that does not fit.
    found: Type
    #: As in "line 3 calls it".
    use: str


class Spot(NamedTuple):
    path: Path
    at: Point


def without_directives(text: bytes) -> bytes:
    """Every line keeps its length."""
    return _DIRECTIVE.sub(rb"\1 ", text)


class Checker:
    """Imports are looked up in `roots`, in order. `home` is a new folder for its own files."""

    def __init__(self, home: Path, roots: Sequence[Path], project: Path) -> None:
        self._count = 0
        self._documents: dict[Path, dict[str, str]] = {}
        self._process = _start(home)
        self._watchdog = threading.Timer(MAX_SECONDS, self._process.kill)
        self._watchdog.daemon = True
        self._watchdog.start()
        self._options = {
            "processId": None,
            "workspaceFolders": [{"uri": project.as_uri(), "name": "plugin"}],
            "initializationOptions": {"configurationFile": str(_write_settings(home, roots))},
            "capabilities": {
                "general": {"positionEncodings": ["utf-8"]},
                "textDocument": {"diagnostic": {}},
            },
        }

    def load(self, paths: Iterable[Path]) -> None:
        """Name the files to be asked about at once: each later one costs a new look at all."""
        self._ask("initialize", self._options)
        self._send({"method": "initialized", "params": {}})
        for path in paths:
            self._open(path)

    def _open(self, path: Path) -> dict[str, str]:
        if path not in self._documents:
            self._documents[path] = {"uri": path.as_uri()}
            text = path.read_text(encoding="utf-8")
            document = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": text}
            self._send({"method": "textDocument/didOpen", "params": {"textDocument": document}})
        return self._documents[path]

    def close(self) -> None:
        self._watchdog.cancel()
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.communicate()

    def complaints(self, path: Path) -> list[Complaint]:
        report = self._ask("textDocument/diagnostic", {"textDocument": self._open(path)})
        found = []
        for item in report["items"]:
            code, message = item.get("code"), item["message"].partition("\n")[0]
            if code == "panic":
                raise CheckerError("the type checker failed on it")
            if code not in _FAULTS or _NOISE.search(message):
                continue
            fault = next((f for words, f in _BY_WORDS.items() if words in message), _FAULTS[code])
            given = _FOUND.search(message)
            start, end = _point(item["range"]["start"]), _point(item["range"]["end"])
            value = read_type(given[1]) if given else UNKNOWN
            found.append(Complaint(fault, start, end, value, _USES.get(code, "uses it")))
        return found

    def definitions(self, path: Path, at: Point, *, of_type: bool = False) -> list[Spot]:
        """Where a name is bound, or where the class of its value is defined."""
        spots = []
        for place in self._ask_at("typeDefinition" if of_type else "definition", path, at) or ():
            spots.append(Spot(_path(place["uri"]), _point(place["range"]["start"])))
        return spots

    def type_at(self, path: Path, at: Point) -> Type:
        hover = self._ask_at("hover", path, at)
        return read_hover(hover["contents"]["value"]) if hover else UNKNOWN

    def signatures(self, path: Path, at: Point) -> list[Signature]:
        """For the call whose closing bracket is here, without the ``self`` that Python passes."""
        answer = self._ask_at("signatureHelp", path, at) or {"signatures": []}
        read = [read_signature(signature["label"]) for signature in answer["signatures"]]
        return [signature for signature in read if signature is not None]

    def _ask_at(self, question: str, path: Path, at: Point) -> Any:
        position = {"line": at.line - 1, "character": at.column}
        params = {"textDocument": self._open(path), "position": position}
        return self._ask(f"textDocument/{question}", params)

    def _ask(self, method: str, params: object) -> Any:
        self._count += 1
        self._send({"id": self._count, "method": method, "params": params})
        while True:
            message = self._receive()
            if "method" in message or message.get("id") != self._count:
                continue
            if "error" in message:
                raise CheckerError("the type checker failed on it")
            return message.get("result")

    def _send(self, message: dict[str, object]) -> None:
        assert self._process.stdin
        body = msgspec.json.encode({"jsonrpc": "2.0", **message})
        try:
            self._process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self._process.stdin.flush()
        except OSError:
            raise _ended() from None

    def _receive(self) -> Any:
        assert self._process.stdout
        length = 0
        for header in iter(self._process.stdout.readline, b"\r\n"):
            if not header:
                raise _ended()
            if header.startswith(b"Content-Length:"):
                length = int(header.partition(b":")[2])
        try:
            return msgspec.json.decode(self._process.stdout.read(length))
        except msgspec.DecodeError:
            raise _ended() from None


def _ended() -> CheckerError:
    return CheckerError(f"the type checker crashed, or ran for over {MAX_SECONDS // 60} minutes")


@lru_cache(maxsize=4096)
def _path(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


def _point(position: dict[str, int]) -> Point:
    return Point(position["line"] + 1, position["character"])


def _start(home: Path) -> subprocess.Popen[bytes]:
    home.mkdir()
    environment = {"HOME": str(home), "TY_MAX_PARALLELISM": "1", "_RJEM_MALLOC_CONF": _ALLOCATOR}
    try:
        from ty import find_ty_bin

        return subprocess.Popen(
            [find_ty_bin(), "server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=home,
            env=environment,
        )
    except (ImportError, OSError) as error:
        raise CompatError(
            f"The type checker ty cannot be started: {error}. "
            "Install it with: pip install 'vllm-compat[check]'"
        ) from None


def _write_settings(home: Path, roots: Sequence[Path]) -> Path:
    (home / "lib" / f"python{_PYTHON}" / "site-packages").mkdir(parents=True)
    lines = [
        "[environment]",
        f"python = {json.dumps(str(home), ensure_ascii=False)}",
        f'python-version = "{_PYTHON}"',
        'python-platform = "linux"',
        f"extra-paths = {json.dumps([str(root) for root in roots], ensure_ascii=False)}",
        "[rules]",
        'all = "ignore"',
        *(f'{code} = "error"' for code in _FAULTS),
    ]
    settings = home / "settings.toml"
    settings.write_text("\n".join(lines), encoding="utf-8")
    return settings
