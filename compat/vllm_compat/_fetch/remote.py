"""A file on a server, of which only the parts that are read get downloaded."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Callable, Iterable
from typing import IO, Any

import requests

from vllm_compat._fetch import archive
from vllm_compat._fetch.source import Progress, megabytes
from vllm_compat._fetch.transport import BUSY, BadTransfer

#: Fetching this much that is not needed is cheaper than another round trip.
MAX_GAP = 256 * 1024
#: Holds a zip's end record, even after the longest comment.
_TAIL = 66 * 1024
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")

Get = Callable[[dict[str, str]], requests.Response]


def merged(spans: Iterable[range], gap: int = 0) -> list[range]:
    result: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if result and span.start - result[-1].stop <= gap:
            result[-1] = range(result[-1].start, max(span.stop, result[-1].stop))
        else:
            result.append(span)
    return result


class RemoteFile(io.RawIOBase):
    """Keeps what has arrived in a sparse local file. Any reply may turn out to be the whole."""

    def __init__(
        self, get: Get, name: str, sha256: str | None, store: IO[bytes], progress: Progress
    ) -> None:
        self._get, self._name, self._sha256 = get, name, sha256
        self._store, self._progress = store, progress
        self._have: list[range] = []
        self._position = self.size = self.fetched = 0
        # The first byte tells the size. Some mirrors refuse a range counted from the end.
        self._download(range(1) if archive.is_zip(name) else None)
        self.prefetch([range(max(0, self.size - _TAIL), self.size)])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise ValueError("it points before its own start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        span = range(self._position, min(self._position + len(buffer), self.size))
        self.prefetch([span])
        self._store.seek(span.start)
        buffer[: len(span)] = self._store.read(len(span))
        self._position += len(span)
        return len(span)

    def prefetch(self, spans: list[range]) -> None:
        for span in merged(spans, MAX_GAP):
            start, stop = max(0, span.start), min(span.stop, self.size)
            for have in self._have:
                start = have.stop if start in have else start
                stop = have.start if stop - 1 in have else stop
            if start < stop:
                self._download(range(start, stop))

    def _download(self, span: range | None) -> None:
        headers = {"Accept-Encoding": "identity"}
        if span:
            headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
        with self._get(headers) as response:
            if response.status_code == requests.codes.ok:
                return self._receive_whole(response)
            if span and response.status_code == requests.codes.partial_content:
                sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if sent and range(int(sent[1]), int(sent[2]) + 1) == span:
                    self.size = int(sent[3])
                    archive.check_size(self._name, self.size)
                    self._receive(response, span.start, len(span))
                    return None
            if not span or response.status_code in BUSY:
                response.raise_for_status()
                raise BadTransfer(f"the server answered {response.status_code}")
        return self._download(None)  # The range was refused or mangled.

    def _receive_whole(self, response: requests.Response) -> None:
        length = response.headers.get("Content-Length", "")
        exact = length.isdecimal() and "Content-Encoding" not in response.headers
        archive.check_size(self._name, int(length) if exact else 0)
        digest = self._receive(response, 0, int(length) if exact else None)
        self.size = self._store.tell()
        if self._sha256 and digest != self._sha256.lower():
            raise BadTransfer("it does not match the SHA-256 that the index gives")

    def _receive(self, response: requests.Response, start: int, length: int | None) -> str:
        digest, count = hashlib.sha256(), 0
        self._store.seek(start)
        for chunk in response.iter_content(256 * 1024):
            count += len(chunk)
            if length is not None and count > length:
                raise BadTransfer("the server sent more than it announced")
            archive.check_size(self._name, count)
            self._store.write(chunk)
            digest.update(chunk)
            self.fetched += len(chunk)
            self._progress.tick(f"  {self._name}: {megabytes(self.fetched)} so far")
        if length is not None and count < length:
            raise BadTransfer("the download was cut short")
        self._have = merged([*self._have, range(start, start + count)])
        return digest.hexdigest()
