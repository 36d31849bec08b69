"""Take the Python files, diffs and metadata out of a wheel or an sdist that nobody has vetted."""

from __future__ import annotations

import errno
import gzip
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import tree
from vllm_compat._fetch.layout import is_project
from vllm_compat._fetch.source import megabytes

SUFFIXES = (".whl", ".zip", ".tar.gz", ".tgz")
MAX_ARCHIVE_BYTES = 4_000_000_000
MAX_SOURCE_BYTES = 500_000_000
MAX_FILE_BYTES = 20_000_000
MAX_MEMBERS = 200_000
_MAX_DEPTH = 100
_MAX_NAME = 200
_MAX_HEADER_BYTES = 1_000_000

_UNPACK_IT = "If you trust it, unpack it yourself and give the folder."
_METADATA = re.compile(
    r"(^|/)(PKG-INFO|py\.typed)$|\.(dist|egg)-info/(METADATA|entry_points\.txt|requires\.txt)$"
)
_ESCAPES = re.compile(r"^/|^[A-Za-z]:|\\|(^|/)\.\.(/|$)|\x00")
_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,  # Encryption, or a feature that zipfile lacks.
)


class _Member(NamedTuple):
    path: str
    size: int
    #: None for folders, links and devices, which are never extracted.
    open: Callable[[], IO[bytes] | None] | None


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_zip(name: str) -> bool:
    return name.lower().endswith((".whl", ".zip"))


def _limit(name: str, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise CompatError(
            f"Refusing {name}: {what} is over the limit of {megabytes(limit)}. {_UNPACK_IT}"
        )


def check_size(name: str, size: int) -> None:
    _limit(name, "its size", size, MAX_ARCHIVE_BYTES)


def _is_read(path: str) -> bool:
    if path.endswith(tree.CODE + tree.DIFFS):
        return True
    tail = path[-_MAX_NAME:]  # The patterns take quadratic time.
    return bool(_METADATA.search(tail) or tree.PIN_FILES.search(tail))


def _wanted(name: str, members: Iterable[_Member]) -> Iterator[_Member]:
    """The members to extract. One bad member condemns the archive, wanted or not."""
    unpacked = source = 0
    for count, member in enumerate(members, 1):
        if count > MAX_MEMBERS:
            raise CompatError(f"Refusing {name}: it has over {MAX_MEMBERS:,} members. {_UNPACK_IT}")
        if _ESCAPES.search(member.path):
            raise CompatError(
                f"Refusing {name}: the path {shown(member.path)} leads out of the archive. "
                "No build tool writes that, so do not install it either."
            )
        unpacked += member.size
        if not is_zip(name):  # Skipping a tar member still decompresses it.
            _limit(name, "its unpacked size", unpacked, MAX_ARCHIVE_BYTES)
        if member.open and _is_read(member.path):
            source += member.size
            _limit(name, shown(member.path), member.size, MAX_FILE_BYTES)
            _limit(name, "its Python source", source, MAX_SOURCE_BYTES)
            yield member


def _write(name: str, members: Iterable[_Member], into: Path) -> None:
    for member in members:
        path = into / _INSTALLED_AT_TOP.sub("", member.path)
        try:
            if member.path.count("/") > _MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, "Nested too deeply")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                if member.open and (content := member.open()):
                    shutil.copyfileobj(content, file)  # Neither format reads past member.size.
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
                raise
            raise CompatError(
                f"Refusing {name}: {shown(member.path)} cannot be a file's path "
                f"({error.strerror}). Get or build it again."
            ) from None


def _unzip(
    file: IO[bytes], name: str, into: Path, prefetch: Callable[[list[range]], None] | None
) -> None:
    with zipfile.ZipFile(file) as zipped:
        infos = sorted(zipped.infolist(), key=lambda info: info.header_offset)
        members = [_zip_member(zipped, info) for info in infos]
        # zipfile inflates the other methods in memory without bound.
        if {info.compress_type for info in infos} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise CompatError(
                f"Refusing {name}: it uses another compression than deflate. {_UNPACK_IT}"
            )
        if infos and infos[0].header_offset < 0:
            raise zipfile.BadZipFile("a member starts before the archive")
        wanted = list(_wanted(name, members))
        if prefetch:
            paths = {member.path for member in wanted}
            starts = [*(info.header_offset for info in infos), zipped.start_dir]
            spans = []
            for member, (start, stop) in zip(members, pairwise(starts), strict=True):
                if member.path in paths:
                    spans.append(range(start, stop))
            prefetch(spans)
        _write(name, wanted, into)


def _zip_member(zipped: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    if stat.S_ISLNK(info.external_attr >> 16):
        return _Member(info.filename, info.file_size, None)
    return _Member(info.filename, info.file_size, partial(zipped.open, info))


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        opener = partial(tar.extractfile, info) if info.isreg() else None
        yield _Member(info.name, info.size, opener)


def _untar(file: IO[bytes], name: str, into: Path) -> None:
    class Guarded(gzip.GzipFile):
        def read(self, size: int | None = -1) -> bytes:
            # tarfile takes a long-name header into memory in one read, whatever size it claims.
            _limit(name, "a header", size or 0, _MAX_HEADER_BYTES)
            return super().read(size)

    with Guarded(fileobj=file) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
        _write(name, _wanted(name, _tar_members(tar)), into)
        plain.read(_MAX_HEADER_BYTES)  # tarfile stops short of the padding and the checksum.


def extract(
    file: IO[bytes],
    name: str,
    into: Path,
    prefetch: Callable[[list[range]], None] | None = None,
) -> None:
    """Create the folder `into`. `prefetch` is told which bytes of a zip are about to be read."""
    unpacked = into.with_name("unpacked")
    shutil.rmtree(unpacked, ignore_errors=True)  # Left by an attempt that lost its connection.
    unpacked.mkdir()
    try:
        if is_zip(name):
            _unzip(file, name, unpacked, prefetch)
        else:
            _untar(file, name, unpacked)
    except _DAMAGE as error:
        raise CompatError(
            f"{name} is damaged or cut short ({shown(str(error))}). Get or build it again."
        ) from error
    if not any(unpacked.rglob("*.py")):
        raise CompatError(f"{name} holds no Python files. Give a wheel or an sdist with source.")
    _unwrapped(unpacked, name).rename(into)


def _unwrapped(unpacked: Path, name: str) -> Path:
    """An sdist, like a code host's zip, wraps everything in one folder called name-version."""
    top, *others = unpacked.iterdir()
    if others or name.lower().endswith(".whl") or not top.is_dir():
        return unpacked
    is_package = top.name.isidentifier() and not (is_project(top) or (top / "setup.py").exists())
    return unpacked if is_package else top


def extract_file(path: Path, into: Path) -> int:
    """Extract an archive on disk and return its size."""
    try:
        size = path.stat().st_size
        file = path.open("rb")
    except OSError as error:
        raise CompatError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
    with file:
        check_size(path.name, size)
        extract(file, path.name, into)
    return size
