"""Downloads the tests' real data, 3.4 MB, into ../shared/data. It needs only Python."""

import hashlib
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"
_TINYLLAMAS = "https://huggingface.co/karpathy/tinyllamas/resolve/main/stories260K"
_WIKITEXT = (
    "https://raw.githubusercontent.com/pytorch/examples"
    "/77f55b912142e11fcfdf5b530231fb9c52f181e8/word_language_model/data/wikitext-2"
)
FILES = {  # name: (address, SHA-256)
    "stories260K.bin": (
        f"{_TINYLLAMAS}/stories260K.bin",
        "b0a507e7ad0f626624f17112325e66691f9076d622e1d3274d103d00299f2696",
    ),
    "tok512.bin": (
        f"{_TINYLLAMAS}/tok512.bin",
        "037cb335abb25d1fa9e8ecae30ed2a3a8ace9302862ebcdc05d51a6bbb10c312",
    ),
    "wikitext2-valid.txt": (
        f"{_WIKITEXT}/valid.txt",
        "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
    ),
    "wikitext2-test.txt": (
        f"{_WIKITEXT}/test.txt",
        "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
    ),
}


def fetch(path: Path, address: str, sha256: str) -> None:
    if path.exists():
        if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise ValueError("it is not the file that the tests expect. Move it away")
        return
    with urllib.request.urlopen(address, timeout=60) as response:
        data = response.read()
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ValueError("the download has another SHA-256, and was not kept")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(data)
    partial.replace(path)


def main() -> int:
    status = 0
    for name, (address, sha256) in FILES.items():
        try:
            fetch(FOLDER / name, address, sha256)
            print(FOLDER / name)
        except (OSError, HTTPException, ValueError) as error:
            print(f"{FOLDER / name}: {error}. Its source is {address}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
