"""Who may call which route. A refusal comes before the body is read."""

import hmac
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.responses import JSONResponse

OPEN_PATHS = {"/healthz", "/readyz", "/metrics"}
ADMIN_PREFIXES = ("/rollout", "/models")
OWN_SITE = (b"same-origin", b"none")  # in Sec-Fetch-Site: the server's own /docs, or the address bar

Headers = dict[bytes, bytes]


@dataclass
class Access:
    api_key: str | None
    admin_key: str | None

    def refusal(self, path: str, headers: Headers) -> JSONResponse | None:
        if path.startswith(ADMIN_PREFIXES) and (self.api_key or self.admin_key):
            if _holds(headers, self.admin_key):
                return None
            return _unauthorised(
                "Send SEGB_ADMIN_KEY as the bearer key."
                if self.admin_key
                else "This route needs SEGB_ADMIN_KEY, and the server was started without one."
            )
        if _holds(headers, self.api_key) or _holds(headers, self.admin_key):
            return None
        if self.api_key:
            return None if path in OPEN_PATHS else _unauthorised("Send the bearer key.")
        return _refuse_web_pages(headers)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _holds(headers: Headers, key: str | None) -> bool:
    if not key:
        return False
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(token, key.encode())


def _refuse_web_pages(headers: Headers) -> JSONResponse | None:
    """A page in the user's browser can send to loopback, and can point its own name there to read as well."""
    host = headers.get(b"host", b"localhost")  # a browser always sends one
    if not _names_loopback(host):
        return _forbidden("Without SEGB_API_KEY, the Host must be localhost or a loopback address.")
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
    if (origin is not None and origin != b"http://" + host) or (site is not None and site not in OWN_SITE):
        return _forbidden("Without SEGB_API_KEY, requests from other sites' pages are refused.")
    return None


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False


def _unauthorised(detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _forbidden(detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, 403)
