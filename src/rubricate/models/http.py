"""The HTTP client of the judge and of `RemoteScorer`. aiohttp takes a fifth of the processor time that httpx does."""

import os
import re
import ssl
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import truststore

from rubricate.models.retry import TransientError, UnreachableError

# Under the 5 s after which uvicorn and llama.cpp close an idle connection, so that no request meets a closing one.
_IDLE_SECONDS = 4
_SECONDS_TO_CONNECT = 10
_LONGEST_HEADER = 2**16
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def _system_ssl_context() -> ssl.SSLContext:
    """Returns a context that trusts the system's certificates. OpenSSL reads those by itself on Linux alone."""
    if sys.platform == "linux" or os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:
        return ssl.create_default_context()
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _proxy_for(url: SplitResult) -> str | None:
    """Returns the URL of the proxy that the environment names for this server, unless the server is exempt."""
    proxies = getproxies()
    host = url.netloc.rpartition("@")[2]
    exempt = set(re.split(r"[,\s]+", proxies.get("no", "")))
    spellings = {"*", f"{url.scheme}://{host}", f"{url.scheme}://{url.hostname}"}
    if proxy_bypass(host) or exempt & spellings:
        return None
    proxy = proxies.get(url.scheme, proxies.get("all"))
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: Any) -> None:
        """Leaves the connections open. A forked child that closed them would take them out of its parent's loop too."""


class HttpClient:
    """Talks to one server, through the environment's proxy if it has one. It is used on one event loop."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._proxy = _proxy_for(parts)
        self._ssl = _system_ssl_context() if parts.scheme == "https" else True
        # A user and a password in the URL take the place of a key.
        self._headers = {key: value for key, value in headers.items() if key != "Authorization" or not parts.username}
        self._headers["Content-Type"] = "application/json"
        # On a redirect to another server aiohttp drops `Authorization`, but it would pass Azure's header on.
        self._follows_redirects = "api-key" not in headers
        self._session: aiohttp.ClientSession | None = None

    async def send(self, url: str, body: bytes | None = None) -> HttpReply:
        """Posts the JSON in `body`, or with none gets the URL. Raises `TransientError` if no reply comes."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=_Connector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._ssl),
                max_field_size=_LONGEST_HEADER,
                timeout=aiohttp.ClientTimeout(sock_connect=_SECONDS_TO_CONNECT),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        try:
            # The headers go with each request, as aiohttp would show a session's to the proxy, key and all.
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=self._follows_redirects,
            ) as reply:
                return HttpReply(reply.status, reply.headers, await reply.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise UnreachableError(_CREDENTIALS.sub("", str(error))) from None
        except (aiohttp.ClientError, OSError) as error:
            raise TransientError(_CREDENTIALS.sub("", str(error)) or type(error).__name__) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
