"""What the server uses of Python 3.11's library, for JetPack 6, which has 3.10.

Only the small install has this module. It imports it before any other.
"""

import functools
import hashlib
import os
import subprocess
import sys


def _file_digest(file, name):
    digest = hashlib.new(name)
    while piece := file.read(1 << 20):
        digest.update(piece)
    return digest


class _Popen(subprocess.Popen):
    def __init__(self, *arguments, process_group=None, **options):
        if process_group is not None:
            options["preexec_fn"] = functools.partial(os.setpgid, 0, process_group)
        super().__init__(*arguments, **options)


if sys.version_info < (3, 11):  # noqa: UP036
    import tomli

    sys.modules["tomllib"] = tomli
    hashlib.file_digest = _file_digest
    subprocess.Popen = _Popen
