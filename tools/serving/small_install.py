"""Installs the small wheel in a new environment, serves an export with it, and gives its size.

python -m tools.serving.small_install EXPORT --python python3.10
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from edgellm.device import small_install
from tools.serving import CHAT, serving
from tools.serving.load import request_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--python", default="python3.10")
    given = parser.parse_args()
    export, home = given.export.resolve(), Path.cwd()
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # so that this checkout is out of reach
        Path(small_install.WHEEL).write_bytes(small_install.wheel())
        python = f"{folder}/env/bin/python"
        subprocess.run(["uv", "venv", "-q", "--python", given.python, "env"], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "-p", python, small_install.WHEEL], check=True
        )
        size = sum(path.stat().st_size for path in Path("env/lib").rglob("*") if path.is_file())
        with serving(export, "--threads", 1, python=python) as server:
            statuses = [server.ask(CHAT, request_for(seed, 4))[0] for seed in range(7)]
            server.runner.kill()
            statuses.append(server.ask(CHAT, request_for(0, 4))[0])
        version = subprocess.check_output([python, "-V"], text=True).strip()
        os.chdir(home)
    print(f"{version}: {size / 1e6:.0f} MB installed. The requests got {statuses}.")
    raise SystemExit(set(statuses) != {200})


if __name__ == "__main__":
    main()
