"""Which package indexes the user has set up for pip or uv, and how to reach them."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from vllm_compat._errors import CompatError, shown

VARIABLE = "VCOMPAT_INDEX_URL"
# A password can hold a slash by mistake, and a path can hold an @ by design.
_USERINFO = re.compile(r"(?<=://)([^\s/]*:\S*|[^\s/]*)@")
_QUERY = re.compile(r"(/[^\s?]*)\?[^\s'\")]+")


@dataclass(frozen=True)
class Indexes:
    #: In the order to ask them. None stands for the public default.
    urls: tuple[str | None, ...] = field(repr=False)
    #: pip's settings by their names: cert, client-cert, proxy, trusted-host, timeout.
    options: dict[str, str] = field(repr=False)


def redacted(text: str) -> str:
    """Text without the passwords, tokens and signed queries of the URLs in it."""
    return _QUERY.sub(r"\1", _USERINFO.sub("****@", text))


def configured_indexes(explicit: str | None = None) -> Indexes:
    """The first of these that names an index decides: the option, variables, files."""
    pip_variables = {
        name[4:].lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    pip = {**_pip_files(), **pip_variables}
    if chosen := explicit or os.environ.get(VARIABLE):
        return Indexes((_checked(chosen),), pip)
    uv_default, uv_extras = _uv_variables()
    if not (uv_default or uv_extras or "index-url" in pip_variables):
        uv_default, uv_extras = _uv_files()
    default = uv_default or pip.get("index-url")
    # uv asks its extra indexes before the default one. pip has no order.
    urls = [*uv_extras, default, *pip.get("extra-index-url", "").split()]
    return Indexes(tuple(dict.fromkeys(_checked(url) if url else None for url in urls)), pip)


def _checked(url: str) -> str:
    url = url.strip()
    if "://" not in url and os.path.isdir(os.path.expanduser(url)):
        return Path(url).expanduser().resolve().as_uri()
    try:
        parts = urlsplit(url)
        if parts.scheme != "file" and re.search(r"\s", url):
            raise ValueError
        if parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            return url
    except ValueError:
        pass
    raise CompatError(
        f"The package index {shown(url.rpartition('@')[2].partition('?')[0])} is not an http, "
        "https or file URL. Correct it (special characters in a password must be "
        "percent-encoded), or pass --index-url."
    )


def _config_folders() -> tuple[list[Path], Path]:
    """The system's folders, least important first, and the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [Path(folder) for folder in system], Path(user)


def _pip_files() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return {}
    system, user = _config_folders()
    paths = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        home = Path(os.path.expanduser("~"))
        paths += [home / ".pip/pip.conf", user / "pip/pip.conf"]
        paths += [home / "Library/Application Support/pip/pip.conf"]
    paths += [Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in paths:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise _unreadable(path) from None
        for name in sections.keys() & parser.sections():
            sections[name].update((k.replace("_", "-"), v) for k, v in parser.items(name) if v)
    return {**sections["global"], **sections["install"]}


def _unreadable(path: Path) -> CompatError:
    """The parser's own message is left out: it quotes the line, which may hold a password."""
    return CompatError(f"Cannot read the package index settings in {path}. Correct that file.")


def _with_credentials(name: str | None, url: str) -> str:
    """uv keeps the credentials of a named index in variables."""
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}_"
    login = [quote(os.environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD")]
    if not any(login) or "@" in url:
        return url
    return url.replace("://", f"://{':'.join(login)}@", 1)


def _uv_variables() -> tuple[str | None, list[str]]:
    def urls(*variables: str) -> Iterator[str]:
        for variable in variables:
            for word in os.environ.get(variable, "").split():
                named = re.fullmatch(r"([\w.-]+)=(.+)", word)
                yield _with_credentials(named[1], named[2]) if named else word

    default = next(urls("UV_DEFAULT_INDEX", "UV_INDEX_URL"), None)
    return default, list(urls("UV_INDEX", "UV_EXTRA_INDEX_URL"))


def _toml(path: Path) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError:
        raise _unreadable(path) from None


def _uv_paths() -> list[Path]:
    """Most important first. The current folder's are left out: it may be a stranger's."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if os.environ.get("UV_NO_CONFIG", "").lower() not in ("", "0", "false", "no"):
        return []
    system, user = _config_folders()
    return [folder / "uv/uv.toml" for folder in (user, *system, Path("/etc"))]


def _uv_files() -> tuple[str | None, list[str]]:
    defaults: list[str] = []
    extras: list[str] = []
    for path in _uv_paths():
        settings = _toml(path)
        try:
            for index in settings.get("index", ()):
                if not index.get("explicit"):
                    url = _with_credentials(index.get("name"), str(index["url"]))
                    (defaults if index.get("default") else extras).append(url)
            for table in (settings.get("pip", {}), settings):
                defaults += [str(table["index-url"])] if "index-url" in table else []
                extras += map(str, table.get("extra-index-url", ()))
        except (AttributeError, KeyError, TypeError):
            raise _unreadable(path) from None
    return next(iter(defaults), None), extras
