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
from urllib3 import Retry
from urllib3.exceptions import InsecureRequestWarning, InvalidHeader

from vllm_compat._errors import CompatError
from vllm_compat._fetch.indexes import Index, Indexes, redacted
from vllm_compat._fetch.source import Progress

T = TypeVar("T")
#: The last one repeats where more retries are asked for.
RETRY_PAUSES = (0.3, 1.0)
MAX_RETRY_AFTER = 120
#: The statuses that come with a Retry-After header.
BUSY = (429, 503)
_TIMEOUT = 30.0


class BadTransfer(requests.RequestException):
    """The server did not send what it promised."""


_CUT_SHORT = (requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


class Http(requests.Session):
    def __init__(self, indexes: Indexes, progress: Progress) -> None:
        super().__init__()
        self._indexes, self._options, self._progress = indexes.all, indexes.options, progress

    def open(self, index: Index, url: str, headers: dict[str, str]) -> requests.Response:
        """Get a page of `index`, or a file that it links to."""
        # These go with each request, since requests lets variables override a session's settings.
        proxy = self._options.get("proxy")
        try:
            return self.get(
                url,
                headers=headers,
                stream=True,
                auth=self._login_for(index, url),
                verify=self._certificates_for(url),
                cert=os.path.expanduser(self._options.get("client-cert", "")) or None,
                proxies={"http": proxy, "https": proxy} if proxy else None,
                timeout=self._number("timeout", _TIMEOUT) or _TIMEOUT,
            )
        except requests.RequestException:
            raise
        except (OSError, ValueError) as error:  # A certificate file that is absent, or a bad URL.
            raise requests.RequestException(error) from None

    def retried(self, what: str, action: Callable[[], T]) -> T:
        """Run a download, again if the fault may pass, and turn its failure into one error."""
        retries = 0
        while True:
            try:
                return action()
            except requests.RequestException as error:
                if retries >= self._number("retries", len(RETRY_PAUSES)) or not _may_pass(error):
                    # Not chained: the original holds URLs with their credentials.
                    raise CompatError(
                        f"Cannot fetch {redacted(what)}: {_explained(error)}"
                    ) from None
                asked = _retry_after(error)
            if asked:
                self._progress.say(
                    f"Waiting {asked:.0f} s for {redacted(what)}, as its server asks"
                )
            time.sleep(asked or RETRY_PAUSES[min(retries, len(RETRY_PAUSES) - 1)])
            retries += 1

    def _number(self, option: str, default: float) -> float:
        value = self._options.get(option, "").strip()
        return float(value) if re.fullmatch(r"\d{1,6}(\.\d*)?", value) else default

    def _login_for(self, index: Index, url: str) -> tuple[str, str] | None:
        """One host can have a login for each of its indexes. None goes to another host."""
        for owner in (index, *self._indexes):
            if (
                owner.url
                and "@" in urlsplit(owner.url).netloc
                and _origin(owner.url) == _origin(url)
            ):
                return _login(owner.url)
        return None

    def _certificates_for(self, url: str) -> bool | str:
        scheme, host = _origin(url)
        names = {urlsplit(url).hostname, host}
        names |= {f"{scheme}://{name}" for name in names}  # uv also takes this form.
        if any(trusted.rstrip("/") in names for trusted in self._options["trusted-host"].split()):
            warnings.simplefilter("ignore", InsecureRequestWarning)
            return False
        return os.path.expanduser(self._options.get("cert", "")) or _system_certificates()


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


def _retry_after(error: requests.RequestException) -> float:
    """The seconds that the server asks us to wait, or 0."""
    if error.response is None or error.response.status_code not in BUSY:
        return 0
    try:
        return Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def _may_pass(error: requests.RequestException) -> bool:
    if isinstance(error, requests.HTTPError):
        status = error.response.status_code
        return (status in BUSY or status >= 500) and _retry_after(error) <= MAX_RETRY_AFTER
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
        if _retry_after(error) > MAX_RETRY_AFTER:
            return (
                f"the server asks for a longer wait than the limit of {MAX_RETRY_AFTER} seconds "
                f"(HTTP {status}). Try again later, or pass --index-url."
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
