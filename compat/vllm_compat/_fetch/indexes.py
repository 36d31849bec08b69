"""Which package indexes to ask, in which order, and how to reach them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import settings
from vllm_compat._fetch.settings import UvIndex, is_on

VARIABLE = "VCOMPAT_INDEX_URL"
OFFLINE = "VCOMPAT_OFFLINE"
FIRST_INDEX, FIRST_MATCH, BEST_MATCH = "first-index", "unsafe-first-match", "unsafe-best-match"
# A password can hold a slash by mistake, and a path can hold an @ by design.
_USERINFO = re.compile(r"(?<=://)([^\s/]*:\S*|[^\s/]*)@")
_QUERY = re.compile(r"(/[^\s?]*)\?[^\s'\")]+")


@dataclass(frozen=True)
class Index:
    #: None stands for the public default.
    url: str | None = field(repr=False)
    #: One folder or page of files, as for ``--find-links``, and not a page for each project.
    is_flat: bool = False
    #: What it means for later indexes that this one has a project. pip knows only the last way.
    strategy: str = BEST_MATCH
    #: HTTP statuses that mean, like 404, that it lacks a project.
    ignored_codes: tuple[int, ...] = ()
    #: The setting that forbids asking it. What is cached from it may still be used.
    barred_by: str | None = None

    @property
    def is_local(self) -> bool:
        return (self.url or "").startswith("file:")


@dataclass(frozen=True)
class Indexes:
    #: In the order to ask them.
    all: tuple[Index, ...]
    #: By pip's names: cert, client-cert, proxy, trusted-host, timeout, retries.
    options: dict[str, str] = field(repr=False)
    #: The setting that forbids the network.
    offline_by: str | None = None

    def route_to(self, index: Index) -> list[str | None]:
        """The URLs that decide what comes from `index`: any that have priority, and its own."""
        earlier = self.all[: self.all.index(index)]
        return [other.url for other in earlier if other.strategy != BEST_MATCH] + [index.url]


def redacted(text: str) -> str:
    """Text without the passwords, tokens and signed queries of the URLs in it."""
    return _QUERY.sub(r"\1", _USERINFO.sub("****@", text))


def configured_indexes(explicit: str | None = None, offline: bool = False) -> Indexes:
    pip, uv = settings.pip_settings(), settings.uv_variables()
    _add_uv_files(pip, uv)
    chosen = explicit or os.environ.get(VARIABLE)
    indexes = [Index(_checked(chosen))] if chosen else _find_links(pip, uv) + _registries(pip, uv)
    options = {**uv.switches, **pip}
    options["trusted-host"] = " ".join([pip.get("trusted-host", ""), *uv.insecure_hosts])
    return Indexes(tuple(dict.fromkeys(indexes)), options, _offline_by(offline, uv))


def _add_uv_files(pip: dict[str, str], uv: settings.UvSettings) -> None:
    """``PIP_INDEX_URL`` outranks their indexes: all of them, unless uv's variables name one too."""
    from_variables = list(uv.indexes)
    settings.add_uv_files(uv)
    if not os.environ.get("PIP_INDEX_URL"):
        return
    if from_variables:
        uv.indexes.insert(len(from_variables), UvIndex(pip["index-url"], is_default=True))
    else:
        uv.indexes.clear()


def _offline_by(flag: bool, uv: settings.UvSettings) -> str | None:
    if flag:
        return "--offline"
    if is_on(os.environ.get(OFFLINE)):
        return OFFLINE
    return "UV_OFFLINE or uv.toml" if is_on(uv.switches.get("offline")) else None


def _find_links(pip: dict[str, str], uv: settings.UvSettings) -> list[Index]:
    found = []
    for link in (*uv.find_links, *pip.get("find-links", "").split()):
        if "://" in link or os.path.exists(os.path.expanduser(link)):  # pip passes over the rest.
            found.append(Index(_checked(link), is_flat=True))
    return found


def _registries(pip: dict[str, str], uv: settings.UvSettings) -> list[Index]:
    """uv asks its extra indexes before the default one. pip has no order."""
    strategy = uv.switches.get("index-strategy", FIRST_INDEX)
    if strategy not in (FIRST_INDEX, FIRST_MATCH, BEST_MATCH):
        raise CompatError(
            f"uv's index strategy {shown(strategy)} is none of {FIRST_INDEX}, {FIRST_MATCH} and "
            f"{BEST_MATCH}. Correct UV_INDEX_STRATEGY or uv.toml."
        )
    entries = _first_of_each_name(uv.indexes)
    indexes = []
    for entry in entries:
        if not (entry.is_default or entry.is_explicit):
            indexes.append(replace(_from_uv(entry), strategy=strategy))

    default = next((entry for entry in entries if entry.is_default), None)
    if default is None:
        indexes.append(Index(_checked(pip["index-url"]) if "index-url" in pip else None))
    elif not default.is_explicit:
        indexes.append(_from_uv(default))
    indexes += [Index(_checked(url)) for url in pip.get("extra-index-url", "").split()]

    if is_on(pip.get("no-index")) or is_on(uv.switches.get("no-index")):
        return [replace(index, barred_by="no-index (PIP_NO_INDEX)") for index in indexes]
    return indexes


def _first_of_each_name(entries: list[UvIndex]) -> list[UvIndex]:
    by_name: dict[object, UvIndex] = {}
    for entry in entries:
        by_name.setdefault(entry.name or entry, entry)
    return list(by_name.values())


def _from_uv(entry: UvIndex) -> Index:
    url = _checked(_with_credentials(entry))
    return Index(url, entry.is_flat, ignored_codes=entry.ignored_codes)


def _with_credentials(entry: UvIndex) -> str:
    """uv keeps the credentials of a named index in variables."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", str(entry.name or "").upper())
    user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
    if not (user or password) or _USERINFO.search(entry.url):
        return entry.url
    return entry.url.replace("://", f"://{user}:{password}@", 1)


def _checked(url: str) -> str:
    url = url.strip()
    if "://" not in url and os.path.exists(os.path.expanduser(url)):
        return Path(url).expanduser().resolve().as_uri()
    if _is_usable(url):
        return url
    raise CompatError(
        f"The package index {shown(url.rpartition('@')[2].partition('?')[0])} is not an http, "
        "https or file URL. Correct it (special characters in a password must be "
        "percent-encoded), or pass --index-url."
    )


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme == "file":
            return True
        is_web = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_web and not re.search(r"\s", url)
