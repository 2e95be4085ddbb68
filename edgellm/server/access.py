"""Who may use the server: by its address, a key, the page's origin and the host's name."""

import hmac
import re
import socket
from dataclasses import dataclass, field

from starlette.datastructures import Headers

from edgellm.device.addresses import check_key, parse_address, require_loopback
from edgellm.errors import InputError, LinkError
from edgellm.server.errors import ApiError

# Nobody can register a name that ends so, or one without a dot.
_LOCAL_ENDINGS = (".localhost", ".local", ".internal", ".home.arpa")


@dataclass(frozen=True)
class Access:
    api_key: str | None = field(default=None, repr=False)
    origins: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.api_key is not None:
            check_key(self.api_key)
        for origin in self.origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\sA-Z]+", origin):
                raise InputError(
                    f"--allow-origin is {origin!r}. Write it like http://example.com:3000, in "
                    "lower case and with no path, or as *."
                )

    def check_source(self, headers: Headers) -> None:
        """A browser sends the origin. After DNS rebinding, the host's name gives the page away."""
        origin = headers.get("origin")
        if origin is not None and origin not in self.origins and "*" not in self.origins:
            raise ApiError(
                403,
                f"Pages from {origin[:200]!r} may not use this server. Start it with "
                "--allow-origin.",
                code="origin_not_allowed",
            )
        name = re.sub(r":\d*$", "", headers.get("host", "")).strip("[]").lower()
        is_ours = _is_local(name) or name in map(str.lower, self.hosts)
        if self.api_key is None and not is_ours:
            raise ApiError(
                403,
                f"This server does not answer to the name {name[:200]!r}. Start it with "
                "--allow-host, or with an API key.",
                code="host_not_allowed",
            )

    def check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.api_key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(), self.api_key.encode())
        ):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise ApiError(401, message, code="invalid_api_key")


def _is_local(name: str) -> bool:
    return bool(re.fullmatch(r"[^.]*|[\d.]+", name)) or name.endswith(_LOCAL_ENDINGS)


def listen(address: str, is_guarded: bool) -> socket.socket:
    """`is_guarded` says that there is a key, or that the user wants none."""
    host, port = parse_address(address)
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not is_guarded:
            require_loopback(str(place[0]))
        listener = socket.create_server(place, family=family, backlog=512)
    except (OSError, UnicodeError) as error:
        raise LinkError(
            f"Cannot listen on {host}:{port}: {error}. Choose another address or port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
