"""The package, installed outside the checkout."""

import json
import os
import subprocess
import sys

from tests.support.needs import ROOT


def test_the_demo_runs_from_a_wheel_that_was_built_from_the_sdist(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site packages"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, wheel], check=True, capture_output=True)

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=env, text=True
        )

    templates = python("-c", "from edgellm.files.resources import TEMPLATES; print(TEMPLATES)")
    assert templates.startswith(str(site))
    result = json.loads(python("-m", "edgellm", "demo", "--json"))
    assert result["verified"] and json.loads(result["text"])["room"] == "kitchen"
