"""Plants single faults in an export's C, and finds out whether `verify` catches each.

A fault that passes is then given to application.c, which uses the library for far longer and with
other inputs. If that sees no change either, the fault is taken to change no result.
"""

import hashlib
import json
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import psutil

from edgellm.bundle import Export
from edgellm.codegen import firmware
from edgellm.device.launch import serve
from edgellm.errors import LinkError, MismatchError, ToolError
from edgellm.verifier import verify
from tools.faults.mutations import Fault, faults_in

_HERE = Path(__file__).parent
_RUNNER_S, _APPLICATION_S = 10, 60  # of CPU time, after which a program is taken to hang
_GENERATED_SHARE = 0.2  # of the faults: tables are mostly numbers, and would crowd the code out
_DUMP_ON_SIGNAL = """#include <signal.h>
#include <stdlib.h>
static void leave(int number) { exit(number); }
__attribute__((constructor)) static void prepare(void) { signal(SIGUSR1, leave); }
"""


@dataclass(frozen=True)
class Finding:
    fault: str
    verdict: Literal["caught", "missed", "harmless"]
    detail: str  # the check that caught it, or the functions whose results it changed


class Bench:
    """A copy of an export for `host`, which is built again for each fault."""

    def __init__(self, export: Export, folder: Path, flags: Sequence[str] = ("-O1",)) -> None:
        self.export, self.folder = export, Path(shutil.copytree(export.path, folder))
        self._flags = ["-std=c99", "-w", "-Iinclude", "-Ifirmware", *export.cflags, *flags]
        names = [path.name for path in (folder / firmware.FOLDER).iterdir()]
        sources = firmware.firmware_sources(export.name, export.board.cpu, names)
        self._library, self._others = sources[0], sources[1:]
        shutil.copy(_HERE / "application.c", folder)
        (folder / "texts").write_bytes(_texts())
        self._intact = self._compile(self._library, *self._others, "application.c")
        self._intact_library = self._compile(self._library)
        self._link_application("intact")

    def faults(self, rng: random.Random) -> Iterator[Fault]:
        """In a seeded order, without end."""
        files = [*self.folder.glob("src/**/*.[ch]"), self.folder / f"include/{self.export.name}.h"]
        runtime: list[Fault] = []
        generated: list[Fault] = []
        for path in sorted(files):
            if not path.name.endswith(("_weights.c", "_self_test.c")):
                is_runtime = path.parent.name == "runtime" and path.name != "el_config.h"
                found = faults_in(self.folder, path.relative_to(self.folder).as_posix())
                (runtime if is_runtime else generated).extend(found)
        while True:
            pool = generated if rng.random() < _GENERATED_SHARE else runtime
            yield pool.pop(rng.randrange(len(pool)))

    def judge(self, fault: Fault) -> Finding | None:
        """None if it does not compile, or compiles to the same program."""
        path = self.folder / fault.file
        text, everything = path.read_text("utf-8"), (self._library, *self._others, "application.c")
        sources = everything if fault.file.startswith("include/") else everything[:1]
        intact = self._intact if sources == everything else self._intact_library
        objects = [self.folder / _object(source) for source in sources]
        kept = [each.read_bytes() for each in objects]
        path.write_text(fault.planted_in(text), "utf-8")
        try:
            if self._compile(*sources) in (intact, None):
                return None
            if failed := self.failed_check():
                return Finding(fault.describe(text), "caught", failed)
            self._link_application("faulty")
            output = self._output_of("faulty")
            changed = [line.split()[0] for line in self._expected if line not in output]
            return Finding(
                fault.describe(text), "missed" if changed else "harmless", " ".join(changed)
            )
        finally:
            path.write_text(text, "utf-8")
            for each, data in zip(objects, kept, strict=True):
                each.write_bytes(data)

    def failed_check(self) -> str | None:
        try:
            with serve(self._runner()) as device:
                return verify(self.export, device).failed
        except (LinkError, ToolError, MismatchError):
            return "a crash or a hang"

    def coverage(self) -> dict[str, tuple[int, int]]:
        """For each runtime header, the lines that a default verify runs, and those compiled."""
        (self.folder / "dump.c").write_text(_DUMP_ON_SIGNAL)
        with serve(self._runner("dump.c")) as device:
            verify(self.export, device).require()
            [runner] = [p for p in psutil.Process().children(True) if p.name() == "runner"]
            runner.send_signal(signal.SIGUSR1)
            while runner.is_running() and runner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        command = ["gcov", "--json-format", "--stdout", _object(self._library)]
        report = json.loads(subprocess.check_output(command, cwd=self.folder))
        counts = {}
        for file in report["files"]:
            lines = {line["line_number"] for line in file["lines"]}
            reached = {line["line_number"] for line in file["lines"] if line["count"]}
            if "runtime/" in file["file"]:
                counts[Path(file["file"]).name] = len(reached), len(lines)
        return counts

    def _link_application(self, name: str) -> None:
        self._run("gcc", *self._flags, _object(self._library), "application.o", "-o", name)

    def _runner(self, *more: str) -> list[str]:
        objects = map(_object, (self._library, *self._others))
        self._run("gcc", *self._flags, "-pthread", *objects, *more, "-o", "runner")
        return _limited(self.folder / "runner", self.folder / "weights.bin", "--threads", "1")

    @cached_property
    def _expected(self) -> list[str]:
        output = self._output_of("intact")
        assert output[-1] == "exit 0" and output == self._output_of("intact"), output
        return output

    def _output_of(self, application: str) -> list[str]:
        command = _limited(self.folder / application, "weights.bin", "texts", cpu_s=_APPLICATION_S)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return [*done.stdout.splitlines(), f"exit {done.returncode}"]

    def _compile(self, *sources: str) -> str | None:
        """A digest of the objects."""
        try:
            self._run("gcc", *self._flags, "-c", *sources)
        except subprocess.CalledProcessError:
            return None
        data = b"".join((self.folder / _object(source)).read_bytes() for source in sources)
        return hashlib.sha256(data).hexdigest()

    def _run(self, *command: str) -> None:
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)


def _object(source: str) -> str:
    return f"{Path(source).stem}.o"


def _limited(*command: str | Path, cpu_s: int = _RUNNER_S) -> list[str]:
    return ["sh", "-c", f'ulimit -t {cpu_s}; exec "$@"', "sh", *map(str, command)]


def _texts() -> bytes:
    """Prose, code, and characters from all over Unicode."""
    rng = random.Random(0)
    points = (
        rng.randrange(1, rng.choice([0x80, 0x80, 0x400, 0x3100, 0x20000])) for _ in range(9000)
    )
    mixed = "".join(chr(point) + " " * rng.randrange(2) for point in points)
    prose = (_HERE.parent / "accuracy_chat.txt").read_bytes()
    return prose + Path(json.__file__).read_bytes()[:8000] + mixed.encode(errors="ignore")
