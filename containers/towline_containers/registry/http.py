"""Single requests to registries, their token servers and their storage."""

from __future__ import annotations

import urllib.request
from collections.abc import Mapping
from http.client import HTTPResponse
from urllib.parse import urljoin, urlsplit

from towline_containers.references import on_loopback

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 8


class Http:
    def __init__(self, environ: Mapping[str, str], seconds: float) -> None:
        self._environ = environ
        self._seconds = seconds
        self._openers: dict[tuple[str, str], urllib.request.OpenerDirector] = {}

    def open(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> HTTPResponse:
        """The response, whatever its status. Raises OSError or HTTPException."""
        for _ in range(_MOST_REDIRECTS):
            request = urllib.request.Request(url, body, {"User-Agent": "towline", **headers})
            response: HTTPResponse = self._opener(url).open(request, timeout=self._seconds)
            if response.status not in _REDIRECTS or body is not None:
                return response
            response.close()
            origin, url = url, urljoin(url, response.getheader("Location", ""))
            if not may_lead_to(origin, url):
                raise OSError(f"it redirects to {urlsplit(url).hostname} without TLS, or to this machine")
            if urlsplit(origin)[:2] != urlsplit(url)[:2]:
                # Storage has its own signature in the URL, and no business with the login.
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
        raise OSError("it redirects in circles")

    def _opener(self, url: str) -> urllib.request.OpenerDirector:
        scheme, proxy = urlsplit(url).scheme, self._proxy(url)
        if (scheme, proxy) not in self._openers:
            opener = urllib.request.OpenerDirector()
            opener.add_handler(urllib.request.ProxyHandler({scheme: proxy} if proxy else {}))
            opener.add_handler(self._tls_handler() if scheme == "https" else urllib.request.HTTPHandler())
            self._openers[scheme, proxy] = opener
        return self._openers[scheme, proxy]

    def _tls_handler(self) -> urllib.request.BaseHandler:
        # Some Pythons on clusters are built without it.
        try:
            import ssl
        except ImportError:
            raise OSError("this Python has no ssl module") from None
        context = ssl.create_default_context(
            cafile=self._environ.get("SSL_CERT_FILE") or None, capath=self._environ.get("SSL_CERT_DIR") or None
        )
        return urllib.request.HTTPSHandler(context=context)

    def _proxy(self, url: str) -> str:
        target = urlsplit(url)
        host = target.hostname or ""
        exempt = [entry.lstrip("*.") for entry in self._setting("no_proxy").lower().replace(",", " ").split()]
        if on_loopback(url) or any(
            entry in ("", host, target.netloc) or host.endswith(f".{entry}") for entry in exempt
        ):
            return ""
        return self._setting(f"{target.scheme}_proxy")

    def _setting(self, name: str) -> str:
        return self._environ.get(name, self._environ.get(name.upper(), "")).strip()


def may_lead_to(origin: str, url: str) -> bool:
    """Plain HTTP stays on loopback, and a registry elsewhere cannot point at this machine's own services."""
    if on_loopback(url):
        return on_loopback(origin) and url.startswith(("http://", "https://"))
    return url.startswith("https://")
