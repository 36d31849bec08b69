"""pip's and uv's settings, read from their variables and files in their order of precedence."""

from __future__ import annotations

import configparser
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_compat._errors import CompatError

_PIP_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_UV_VARIABLES = {
    "index-strategy": "UV_INDEX_STRATEGY",
    "offline": "UV_OFFLINE",
    "timeout": "UV_HTTP_TIMEOUT",
    "retries": "UV_HTTP_RETRIES",
    "client-cert": "SSL_CLIENT_CERT",
}


@dataclass(frozen=True)
class UvIndex:
    url: str = field(repr=False)
    name: str | None = None
    is_default: bool = False
    is_explicit: bool = False
    is_flat: bool = False
    ignored_codes: tuple[int, ...] = ()


@dataclass
class UvSettings:
    """Lists have the most important first."""

    indexes: list[UvIndex] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list, repr=False)
    insecure_hosts: list[str] = field(default_factory=list)
    switches: dict[str, str] = field(default_factory=dict)


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() not in ("", "0", "false", "f", "no", "n", "off")


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def _unreadable(path: Path) -> CompatError:
    """The parser's own message is left out: it quotes the line, which may hold a password."""
    return CompatError(f"Cannot read the package index settings in {path}. Correct that file.")


def _config_folders() -> tuple[list[Path], Path]:
    """The system's folders, and the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [Path(folder) for folder in system], Path(user)


# pip


def pip_settings() -> dict[str, str]:
    """By the names of pip's options, as ``pip install`` would have them."""
    sections: dict[str, list[tuple[str, str]]] = {"global": [], "install": []}
    for path in _pip_paths():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise _unreadable(path) from None
        for name in sections.keys() & parser.sections():
            sections[name] += parser.items(name)
    variables = [(name[4:], value) for name, value in os.environ.items() if name[:4] == "PIP_"]
    settings = {}
    for key, value in (*sections["global"], *sections["install"], *variables):
        option = key.lower().replace("_", "-").removeprefix("--")
        if value:
            settings[_PIP_ALIASES.get(option, option)] = value
    return settings


def _pip_paths() -> list[Path]:
    """Least important first."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system, user = _config_folders()
    paths = [folder / "pip/pip.conf" for folder in system]
    paths += [Path("/etc/pip.conf"), Path("/Library/Application Support/pip/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        home = Path(os.path.expanduser("~"))
        paths += [home / ".pip/pip.conf", user / "pip/pip.conf"]
        paths += [home / "Library/Application Support/pip/pip.conf"]
    paths.append(Path(sys.prefix, "pip.conf"))
    if chosen:
        paths.append(Path(chosen))
    return paths


# uv


def uv_variables() -> UvSettings:
    settings = UvSettings()
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        for word in os.environ.get(variable, "").split():
            named = re.fullmatch(r"([\w.-]+)=(.+)", word)
            name, url = named.groups() if named else (None, word)
            settings.indexes.append(UvIndex(url, name, is_default))
    settings.find_links += filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
    settings.insecure_hosts += os.environ.get("UV_INSECURE_HOST", "").split()
    for key, variable in _UV_VARIABLES.items():
        if os.environ.get(variable):
            settings.switches[key] = os.environ[variable]
    return settings


def add_uv_files(settings: UvSettings) -> None:
    for path in _uv_paths():
        try:
            table = parse_toml(path.read_text(encoding="utf-8-sig"))
            _add_uv_table(settings, table.get("pip", {}), path.parent)
            _add_uv_table(settings, table, path.parent)
        except (ValueError, AttributeError, KeyError, TypeError):
            raise _unreadable(path) from None


def _uv_paths() -> list[Path]:
    """Most important first. The current folder's are left out: it may be a stranger's."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return _uv_file_among([Path(chosen)])
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    system, user = _config_folders()
    systemwide = [folder / "uv/uv.toml" for folder in (*system, Path("/etc"))]
    return _uv_file_among([user / "uv/uv.toml"]) + _uv_file_among(systemwide)


def _uv_file_among(paths: list[Path]) -> list[Path]:
    return [path for path in paths if os.path.isfile(path)][:1]


def _add_uv_table(settings: UvSettings, table: dict[str, Any], folder: Path) -> None:
    def located(url: str) -> str:
        return url if "://" in url else str(folder / url)

    for entry in table.get("index", ()):
        index = UvIndex(
            located(entry["url"]),
            entry.get("name"),
            is_default=bool(entry.get("default")),
            is_explicit=bool(entry.get("explicit")),
            is_flat=entry.get("format") == "flat",
            ignored_codes=tuple(entry.get("ignore-error-codes", ())),
        )
        settings.indexes.append(index)
    for url in _strings(table, "extra-index-url"):
        settings.indexes.append(UvIndex(located(url)))
    if "index-url" in table:
        settings.indexes.append(UvIndex(located(table["index-url"]), is_default=True))
    settings.find_links += map(located, _strings(table, "find-links"))
    settings.insecure_hosts += _strings(table, "allow-insecure-host")
    for key in table.keys() & {"index-strategy", "offline", "no-index"}:
        settings.switches.setdefault(key, str(table[key]))


def _strings(table: dict[str, Any], key: str) -> list[str]:
    values = table.get(key, [])
    if not isinstance(values, list):
        raise TypeError(key)
    return [str(value) for value in values]
