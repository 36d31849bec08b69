"""HTTP with the user's proxy, certificates and credentials, and errors that leak none of them."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from urllib3.exceptions import InsecureRequestWarning

from vllm_compat._errors import CompatError
from vllm_compat._fetch.indexes import Indexes, redacted

T = TypeVar("T")
RETRY_PAUSES = (0.3, 1.0)
_TIMEOUT = 30.0


class BadTransfer(requests.RequestException):
    """The server did not send what it promised."""


_CUT_SHORT = (requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


class Http(requests.Session):
    def __init__(self, indexes: Indexes) -> None:
        super().__init__()
        self._options = indexes.options
        self._logins = {
            _origin(url): _login(url) for url in indexes.urls if url and "@" in urlsplit(url).netloc
        }

    def open(self, url: str, headers: dict[str, str]) -> requests.Response:
        # These go with each request, since requests lets variables override a session's settings.
        options = self._options
        verify: bool | str = options.get("cert") or _system_certificates()
        if {urlsplit(url).hostname, _origin(url)[1]} & {*options.get("trusted-host", "").split()}:
            verify = False
            warnings.simplefilter("ignore", InsecureRequestWarning)
        proxy = options.get("proxy")
        timeout = options.get("timeout") or options.get("default-timeout") or ""
        try:
            return self.get(
                url,
                headers=headers,
                stream=True,
                auth=self._logins.get(_origin(url)),
                verify=os.path.expanduser(verify) if isinstance(verify, str) else verify,
                cert=os.path.expanduser(options.get("client-cert", "")) or None,
                proxies={"http": proxy, "https": proxy} if proxy else None,
                timeout=float(timeout) if re.fullmatch(r"[1-9]\d*(\.\d+)?", timeout) else _TIMEOUT,
            )
        except requests.RequestException:
            raise
        except (OSError, ValueError) as error:  # A certificate file that is absent, or a bad URL.
            raise requests.RequestException(error) from None


def _login(url: str) -> tuple[str, str]:
    """requests encodes these as Latin-1, so the server gets the URL's own bytes."""
    parts = urlsplit(url)
    user, password = (unquote_to_bytes(part or "") for part in (parts.username, parts.password))
    return user.decode("latin-1"), password.decode("latin-1")


def _system_certificates() -> bool | str:
    """requests reads its own two variables, but not OpenSSL's, which uv users set."""
    if os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        return True
    return os.environ.get("SSL_CERT_FILE") or True


def retried(what: str, action: Callable[[], T]) -> T:
    """Run a download, again if the fault may pass, and turn its failure into one clear error."""
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return action()
        except requests.RequestException as error:
            if not (pauses and _may_pass(error)):
                # Not chained: the original holds URLs with their credentials.
                raise CompatError(f"Cannot fetch {redacted(what)}: {_explained(error)}") from None
        time.sleep(pauses.pop(0))


def _may_pass(error: requests.RequestException) -> bool:
    if isinstance(error, requests.HTTPError):
        return error.response.status_code == 429 or error.response.status_code >= 500
    if isinstance(error, (requests.Timeout, requests.exceptions.SSLError)):
        return False
    return isinstance(error, (requests.ConnectionError, BadTransfer, *_CUT_SHORT))


def _explained(error: requests.RequestException) -> str:
    if isinstance(error, requests.HTTPError):
        status = error.response.status_code
        if status in (401, 403, 407):
            return (
                f"access was refused (HTTP {status}). Check the credentials in the URL or .netrc."
            )
        return f"the server answered HTTP {status}. Try again later, or pass --index-url."
    if isinstance(error, (BadTransfer, *_CUT_SHORT)):
        cause = error if isinstance(error, BadTransfer) else "the download was cut short"
        return f"{cause}. Nothing was kept; try again."
    if isinstance(error, requests.exceptions.InvalidURL):
        return "its URL or the proxy's is malformed. Correct it."
    if type(error) is requests.RequestException:
        return f"{redacted(str(error))}. Check the certificate and proxy settings."
    reason: BaseException = error
    while deeper := reason.__cause__ or reason.__context__:
        reason = deeper
    detail = redacted(str(reason))[:200]
    if isinstance(error, requests.exceptions.SSLError):
        return f"TLS failed ({detail}). Point PIP_CERT or SSL_CERT_FILE at your CA bundle."
    if isinstance(error, requests.exceptions.ProxyError):
        return f"the proxy failed ({detail}). Check HTTPS_PROXY and pip's proxy setting."
    return (
        f"no connection ({detail}). Check the network and the index settings, use --offline "
        "for what is cached, or give the path of a wheel."
    )
