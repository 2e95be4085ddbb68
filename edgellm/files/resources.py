"""Where the package's own files and its cache are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the top-level folders under `_data`; a checkout has them beside the package.
_DATA = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

TEMPLATES = _DATA / "templates"
BOARDS = _DATA / "boards"
SMALL_INSTALL = "small-install"  # a file that only the wheel `edgellm-serve` has
IS_SMALL_INSTALL = (_DATA / SMALL_INSTALL).exists()
DEMO_MODEL = _PACKAGE / "demo_model"  # a decoder
HOME_MODEL = _PACKAGE / "home_model"  # the encoder that `edgellm demo` runs


def cache_folder() -> Path:
    """The folder for builds that can be made again: `EDGELLM_CACHE`, or the user's cache."""
    if chosen := os.environ.get("EDGELLM_CACHE"):
        return Path(chosen)
    import platformdirs  # only commands that build need it

    return platformdirs.user_cache_path("edgellm", appauthor=False)
