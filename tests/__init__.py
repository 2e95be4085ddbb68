import os
from pathlib import Path

# Each run has a new EDGELLM_CACHE, in which zig would build its C libraries for every target again.
os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(Path.home() / ".cache" / "zig"))
