"""Writes requirements/*.txt from pyproject.toml, for every platform. It needs `pip install uv`.

python -m tools.lock                    keeps the locked versions that still fit
python -m tools.lock --upgrade          takes the newest of everything
python -m tools.lock --upgrade-package NAME
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "requirements"
HEADERS = {
    "quick": "edgellm's dependencies, the linters and pytest.",
    "full": "What the whole suite adds to quick.txt.",
    "torch": "Constraints, with no hashes: PyTorch's CPU and CUDA builds share a version,\n"
    "# and only the CUDA build needs the other packages here.",
}
_BUILD_SPECIFIC = re.compile(r"torch==|triton==|nvidia-|cuda-")


def entries(text: str) -> dict[str, str]:
    """Each `name==version ; marker` of a requirements file, and its lines with the hashes."""
    blocks = re.findall(r"^\w.*\n(?: +--hash.*\n)*", text, re.M)
    return {block.splitlines()[0].removesuffix(" \\"): block for block in blocks}


def resolve(extra: str, output: Path, arguments: list[str]) -> dict[str, str]:
    """uv prefers the versions that `output` already holds."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    command = ["uv", "pip", "compile", "pyproject.toml", "--extra", extra, "--universal"]
    command += ["--python-version", project["requires-python"].removeprefix(">=")]
    command += ["--generate-hashes", "--no-annotate", "--quiet", "--output-file", str(output)]
    if subprocess.run([*command, *arguments], cwd=ROOT).returncode:
        sys.exit("uv could not resolve pyproject.toml. Its message is above. Nothing was changed.")
    return entries(output.read_text("utf-8"))


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
        sys.exit(0)
    if not shutil.which("uv"):
        sys.exit("uv is not on the PATH. Run `pip install uv`.")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "lock.txt"
        old = entries("".join(path.read_text("utf-8") for path in FOLDER.glob("*.txt")))
        output.write_text("\n".join(old), "utf-8")  # versions alone, so that hashes are read anew
        everything = resolve("test", output, sys.argv[1:])
        quick = {pin.partition("==")[0] for pin in resolve("test-quick", output, [])}
    files = {
        name: f"# {text}\n# Written by `python -m tools.lock`.\n" for name, text in HEADERS.items()
    }
    for pin, block in everything.items():
        if _BUILD_SPECIFIC.match(pin):
            files["torch"] += f"{pin}\n"
        else:
            files["quick" if pin.partition("==")[0] in quick else "full"] += block
    FOLDER.mkdir(exist_ok=True)
    for name, text in files.items():
        (FOLDER / f"{name}.txt").write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    main()
