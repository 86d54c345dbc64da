"""Decides who may use the server.

Loopback does not keep out the web pages that the user opens. A page can send requests to any address, and the browser
then names it in `Origin`. Or it can point its own domain at 127.0.0.1 (DNS rebinding), which shows in `Host`.
"""

import hmac
import ipaddress
import socket
import urllib.parse

from starlette.exceptions import HTTPException
from starlette.requests import Request

from bert_tf import InputError
from bert_tf.server.options import Address

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}


class Access:
    """Raises `InputError` if the address would open the server to strangers by accident. It binds no socket."""

    def __init__(self, address: Address, api_key: str | None) -> None:
        is_local = _is_loopback(address)
        if not (is_local or api_key or address.allow_anonymous):
            raise InputError(
                f"With --host={address.host} and no key, anyone who can reach this machine could use the server. Set "
                "BERT_TF_API_KEY or give --api_key. If that is what you want, add --allow_anonymous."
            )
        if wrong := [name for name in address.allowed_hosts if "*" in name or not _host_name(name)]:
            raise InputError(f"--allowed_hosts has {wrong[0]!r}. Give whole host names, such as bert.example.com.")
        self._api_key, self._allowed = api_key, set(map(_host_name, address.allowed_hosts))
        self._server_names = _LOOPBACK_NAMES | {address.host.lower()}
        self._checks_origin = bool(self._allowed) or not api_key
        self._checks_host = bool(self._allowed) or (is_local and not api_key)

    def check_site(self, request: Request) -> None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        known = self._server_names | self._allowed | {request.scope["server"][0]}
        if self._checks_host and host is not None and _host_name(host) not in known:
            raise _foreign("Host", host)
        if self._checks_origin and origin is not None:
            is_same_origin = origin.partition("://")[2] == host
            if not is_same_origin and _host_name(origin) not in self._allowed:
                raise _foreign("Origin", origin)

    def check_key(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self._api_key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(key.encode("latin-1"), self._api_key.encode())
        ):
            message = "The key is missing or wrong. Send the header `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _is_loopback(address: Address) -> bool:
    try:
        found = socket.getaddrinfo(address.host, None, address.family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {address.host} ({error}). Choose another --host.") from error
    return all(ipaddress.ip_address(socket_address[0]).is_loopback for *_, socket_address in found)


def _host_name(site: str) -> str | None:
    try:
        return urllib.parse.urlsplit(site if "://" in site else f"//{site}").hostname
    except ValueError:
        return None


def _foreign(header: str, value: str) -> HTTPException:
    fix = "If it is your proxy, start the server with its host name in --allowed_hosts."
    return HTTPException(403, f"The {header} header is {value!r:.100}, which is not this server. {fix}")
