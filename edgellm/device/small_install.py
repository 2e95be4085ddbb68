"""The wheel `edgellm-serve`: this package with only what `edgellm serve` depends on."""

import base64
import hashlib
import io
import zipfile
from pathlib import Path

from edgellm._version import __version__
from edgellm.files import resources

NAME = f"edgellm_serve-{__version__}"
WHEEL = f"{NAME}-py3-none-any.whl"
REQUIREMENTS = (
    *("numpy>=2.0", "click>=8.2", "rich>=13", "pyserial>=3.5", "cobs>=1.2", "jinja2>=3.1"),
    *("anyascii==0.3.3", "psutil>=5.9", "platformdirs>=4", "safetensors>=0.5"),
    *("tokenizers>=0.21,<1", "starlette>=0.46", "uvicorn>=0.30", "llguidance>=1.5,<2"),
    'tomli>=2; python_version < "3.11"',
)

_PACKAGE = Path(__file__).parents[1]


def wheel() -> bytes:
    files = {
        f"edgellm/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
        for path in _PACKAGE.rglob("*")
        if path.suffix in (".py", ".json")
        and not {"_data", "demo_model"} & {*path.relative_to(_PACKAGE).parts}
    }
    # A board file may name one of the ports.
    for path in (resources.TEMPLATES / "firmware" / "ports").iterdir():
        files[f"edgellm/_data/templates/firmware/ports/{path.name}"] = path.read_bytes()
    files[f"edgellm/_data/{resources.SMALL_INSTALL}"] = b""
    files["edgellm/_backports.py"] = (resources.TEMPLATES / "serve" / "backports.py").read_bytes()
    files["edgellm/__init__.py"] += b"\nimport edgellm._backports\n"
    described = {
        "METADATA": [
            *("Metadata-Version: 2.1", "Name: edgellm-serve", f"Version: {__version__}"),
            *("Summary: Serves an export of edgellm", "License: MIT", "Requires-Python: >=3.10"),
            *(f"Requires-Dist: {each}" for each in REQUIREMENTS),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "edgellm = edgellm.cli:main"],
    }
    for name, lines in described.items():
        files[f"{NAME}.dist-info/{name}"] = "".join(f"{line}\n" for line in lines).encode()
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    record = f"{NAME}.dist-info/RECORD"
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
