"""What `serve` and `flash --serve` both ask of an address and an API key."""

import ipaddress
import re

from edgellm.errors import InputError


def parse_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]+):|\[([\da-fA-F:.]+)\]:)?(\d{1,5})", address, re.ASCII)
    if not found or int(found[3]) > 0xFFFF:
        raise InputError(f"{address!r} is no address. Write it like 8080 or 0.0.0.0:8080.")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def require_loopback(host: str) -> None:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not is_loopback:
        raise InputError(
            f"Other computers can reach {host}. Give an API key with --api-key-file, or pass "
            "--no-api-key to let anyone use the model."
        )


def check_key(key: str) -> str:
    if not re.fullmatch("[!-~]+", key):
        raise InputError("The API key is empty, or has a space. Use printable ASCII.")
    return key
