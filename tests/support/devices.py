"""Exports for the device tests, and a serial line that can go wrong."""

import functools
import os
import select
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import replace

from edgellm.bundle import load_export
from edgellm.bundle.options import Options
from edgellm.device import Timing
from edgellm.device.build import build_firmware
from edgellm.device.process import raw_pseudo_terminal
from edgellm.exporter import export
from edgellm.files import resources
from tests.support import models, needs

SIM_BOARDS = ("sim-m0plus", "sim-m3", "sim-m4", "sim-m7", "sim-m33", "sim-m55")
SMALL = models.tiny(models.layer(), models.layer())

# An early repeat is harmless, and giving up late keeps a busy computer from failing a test.
EAGER = Timing(retry_s=0.002, give_up_s=30)


@functools.cache
def exported(board, spec=SMALL, seed=0, context=40, stop_tokens=(), **plan_options):
    """Shared between tests, so change only a `copy_of` it."""
    options = Options(
        name="small",
        effort="quick",
        context=context,
        **plan_options,
    )
    resources.cache_folder().mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(dir=resources.cache_folder(), prefix="export-")
    model = replace(models.random_model(spec, seed), stop_tokens=stop_tokens)
    return export(model, board, folder, options)


def copy_of(original, folder, file=None, edit=None):
    """`edit` turns the old bytes of `file` into new ones."""
    shutil.copytree(original.path, folder)
    if file:
        before = (folder / file).read_bytes()
        assert edit(before) != before
        (folder / file).write_bytes(edit(before))
    return load_export(folder)


def with_faulty_gate(original, folder, statement):
    """A copy whose Gate kernel ends with the C statement, in which `out` is its last row."""
    entry = b"static const el_op el_gate = {el_gate_run,"
    faulty = f"""
static void faulty_gate(const void *params, const el_pass *pass, uint32_t first, uint32_t end)
{{
    int32_t *out = el_row(pass, &((const el_gate_params *)params)->out.view, end - 1u);
    el_gate_run(params, pass, first, end);
    {statement}
}}
static const el_op el_gate = {{faulty_gate,""".encode()
    return copy_of(original, folder, "src/runtime/el_gate.h", lambda c: c.replace(entry, faulty))


def host_program(host_export, weights=None):
    needs.tool("gcc")
    return [build_firmware(host_export, "gcc"), weights or host_export.path / "weights.bin"]


class Line:
    """A pseudo-terminal with a program behind it. Subclasses spoil what passes."""

    def __init__(self, command):
        self.command, self.boots, self.process = command, 0, None
        self.from_host = bytearray()
        self.device_end, self.host_end = raw_pseudo_terminal()
        self.port = os.ttyname(self.host_end)

    def to_device(self, data):
        return data

    def to_host(self, data):
        return data

    def banner(self):
        return b""

    def boot(self):
        self.power_off()
        self.boots += 1
        if self.command:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, bufsize=0, **pipes)
        self.say(self.banner())

    def power_off(self):
        if self.process:
            with self.process as process:
                process.kill()
            self.process = None

    def say(self, data):
        if data and self.device_end is not None:
            os.write(self.device_end, data)

    def unplug(self):
        # Marked first, because the host's thread can see the close at once.
        end, self.device_end = self.device_end, None
        if end is not None:
            os.close(end)

    @contextmanager
    def running(self):
        stop, stopping = os.pipe()
        self.boot()
        relay = threading.Thread(target=self._relay, args=[stop])
        relay.start()
        try:
            yield self
        finally:
            os.close(stopping)
            relay.join()
            self.power_off()
            self.unplug()
            os.close(stop)
            os.close(self.host_end)

    def _relay(self, stop):
        while self.device_end is not None:
            device = [self.process.stdout] if self.process else []
            ready = select.select([stop, self.device_end, *device], [], [])[0]
            if stop in ready:
                return
            if self.device_end in ready:
                self.from_host += (data := os.read(self.device_end, 4096))
                if (data := self.to_device(data)) and self.process:
                    self.process.stdin.write(data)
            else:
                self.say(self.to_host(self.process.stdout.read(4096)))
