"""Puts an export on a Linux board as a release, which becomes current only once it is verified."""

import hashlib
import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from edgellm.bundle import Export
from edgellm.codegen import firmware
from edgellm.codegen.firmware import Toolchain
from edgellm.codegen.render import render
from edgellm.device import small_install
from edgellm.device.addresses import check_key, parse_address, require_loopback
from edgellm.device.build import build_firmware
from edgellm.device.client import Device
from edgellm.device.launch import connect, serve, thread_arguments
from edgellm.device.shells import Shell, check_destination, open_shell
from edgellm.errors import InputError, MismatchError, ToolError
from edgellm.files import resources
from edgellm.files.textfiles import read_text
from edgellm.progress import SILENT, Progress

_HOSTED = f"{firmware.FOLDER}/hosted"
_RUNNER = f"{firmware.FOLDER}/firmware"
_CPU_ONLY = "cpu-only"  # release.sh looks for this file

_LOCATE = (
    'root="${XDG_DATA_HOME:-$HOME/.local/share}/edgellm/$1" && mkdir -p "$root/releases" && '
    'cd "$root" && echo && pwd -P && id -u'
)
_IS_INTACT = f'echo; cd "$1" && [ -x {_RUNNER} ] && sha256sum -c SHA256SUMS && echo intact; true'
_RECEIVE = (
    'new=$(mktemp -d "$1/releases/.partial.XXXXXX") || exit; trap \'rm -rf "$new"\' EXIT; '
    'trap "exit 1" HUP PIPE TERM; cd "$new" && tar -xmof - && sh release.sh install "$2"'
)
_NVCC_MACHINE = "echo; (PATH=$PATH:/usr/local/cuda/bin; command -v nvcc) && uname -m || echo none"
_MANAGE = 'cd "$1" && shift && exec sh release.sh "$@"'
_MANAGE_SERVER = _MANAGE.replace("release.sh", "server.sh")
_START = f'cd "$1" && shift && exec {_RUNNER} weights.bin "$@"'


@dataclass(frozen=True)
class DeployOptions:
    ssh: str | None = None  # None: this machine is the board
    uart: str | None = None  # the board's device, on which the runner is left serving
    threads: int | None = None
    build_on_board: bool = False
    require_gpu: bool = False
    cpu_only: bool = False  # the runner is built without CUDA, even where the board has nvcc
    serve: str | None = None  # the address on which the HTTP server is left listening
    api_key_file: str | Path | None = None
    no_api_key: bool = False

    def deploy_flags(self) -> list[str]:
        """The options given that only a deployment has."""
        given = {"ssh": self.ssh, "uart": self.uart, "build-on-board": self.build_on_board or None}
        given |= {"serve": self.serve, "api-key-file": bool(self.api_key_file) or None}
        given |= {"no-api-key": self.no_api_key or None}
        return [f"--{name}" for name, value in given.items() if value is not None]

    def runner_arguments(self) -> list[str]:
        return thread_arguments(self.threads) + ["--require-gpu"] * self.require_gpu

    @cached_property
    def api_key(self) -> str | None:
        path = self.api_key_file
        return None if path is None else check_key(read_text(Path(path), 4096).strip())

    def check(self) -> None:
        self.runner_arguments()
        if (self.api_key is not None) + self.no_api_key > (self.serve is not None):
            raise InputError("Give one of --api-key-file and --no-api-key, and only with --serve.")
        if self.serve is not None:
            host, _ = parse_address(self.serve)
            if not (self.api_key or self.no_api_key):
                require_loopback(host)
        if self.ssh is not None:
            check_destination(self.ssh)
        if self.uart is not None and not (self.uart.startswith("/") and self.uart.isprintable()):
            raise InputError(
                f"--uart needs the path of a device on the board, such as /dev/ttyTHS1, not "
                f"{self.uart!r}."
            )


class Deployment:
    """`load` copies a release and starts its runner. Without `keep`, the release goes again."""

    def __init__(self, options: DeployOptions, toolchain: Toolchain | None, port: str | None):
        options.check()
        self._options, self._toolchain, self._port = options, toolchain, port
        self._release: _Release | None = None

    @contextmanager
    def load(self, export: Export, progress: Progress = SILENT) -> Iterator[Device]:
        if self._options.serve is not None and export.outline.causal and not export.steers:
            raise InputError(
                "The server needs an export with steering. Run `edgellm export "
                f"{export.path} --board {export.board.name} --steering -o NEW_DIR`, and flash that."
            )
        files: dict[str, Path | bytes] = {**_export_files(export)}
        arguments, cpu_only = self._options.runner_arguments(), self._options.cpu_only
        if cpu_only:
            files[_CPU_ONLY] = b""
        with open_shell(self._options.ssh) as shell:
            with_cuda = not cpu_only and _builds_cuda(shell, export)
            if not (self._options.build_on_board or with_cuda):
                files[_RUNNER] = build_firmware(export, self._toolchain, progress)
            self._release = release = _Release(shell, export, files, arguments)
            release.install(progress)
            try:
                with serve(shell.command(_START, release.folder, *arguments)) as device:
                    yield device
            finally:
                with suppress(ToolError):  # the next flash tidies up
                    release.manage("tidy up on", "discard")

    def keep(self, progress: Progress = SILENT) -> None:
        """Makes the loaded release the current one. Call it within `load`."""
        release, options = self._release, self._options
        assert release
        if options.serve is not None:
            release.install_server(options, progress)
        release.manage("activate the release on", "activate")
        progress.note(
            f"The model is in {release.root}/current on {release.shell.name}. To serve a UART from "
            f"boot, see {release.unit_name} beside it."
        )
        serving = ("serve", options.uart or "", *options.runner_arguments())
        for line in release.manage("start the runner on", *serving):
            if line.startswith("serving "):
                progress.note(f"The runner is {line}.")
        for line in release.manage_server("start the server on", "restart"):
            if line.startswith("note "):
                progress.note(line.removeprefix("note "))
        if self._port:
            with connect(self._port) as device:
                if device.info.model_id != release.export.model_id:
                    raise MismatchError(
                        f"{self._port} leads to the model '{device.info.name}', and not to the "
                        f"runner on {options.uart}. Check which port that is wired to."
                    )
            progress.note(f"It answers on {self._port}.")


class _Release:
    """A folder on the board that is named after its contents."""

    def __init__(
        self, shell: Shell, export: Export, files: dict[str, Path | bytes], arguments: list[str]
    ) -> None:
        self.shell, self.export = shell, export
        self.root, user = shell.run("make a folder on", _LOCATE, export.name)[-2:]
        self.unit_name = f"edgellm-{export.name}@.service"
        unit = render(
            f"{_HOSTED}/runner.service",
            name=export.name,
            user=user,
            root=self.root,
            arguments=" ".join(["", *arguments]),
        )
        self._files: dict[str, Path | bytes] = {
            **files,
            self.unit_name: unit.encode(),
            "release.sh": read_text(resources.TEMPLATES / _HOSTED / "release.sh").encode(),
            "server.sh": read_text(resources.TEMPLATES / "serve" / "server.sh").encode(),
        }
        sums = "".join(f"{_sha256(data)}  {name}\n" for name, data in self._files.items()).encode()
        self._files["SHA256SUMS"] = sums
        self._id = _sha256(sums)[:16]
        self.folder = f"{self.root}/releases/{self._id}"

    def install(self, progress: Progress) -> None:
        if self.shell.run("look at", _IS_INTACT, self.folder)[-1] == "intact":
            return

        def send(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|") as archive:
                for name, data in self._files.items():
                    with _open(data) as file:
                        entry = tarfile.TarInfo(name)
                        entry.size, entry.mode = file.seek(0, io.SEEK_END), 0o644
                        entry.mode |= 0o111 * (name == _RUNNER)
                        file.seek(0)
                        archive.addfile(entry, file)

        building = "" if _RUNNER in self._files else ", and building it there"
        with progress.task(f"Copying the export to {self.shell.name}{building}"):
            self.shell.run("install the export on", _RECEIVE, self.root, self._id, send=send)

    def manage(self, purpose: str, *arguments: str) -> list[str]:
        return self.shell.run(purpose, _MANAGE, self.folder, *arguments)

    def manage_server(self, purpose: str, *arguments: str, data: bytes = b"") -> list[str]:
        def send(stream: IO[bytes]) -> None:
            stream.write(data)

        return self.shell.run(purpose, _MANAGE_SERVER, self.folder, *arguments, send=send)

    def install_server(self, options: DeployOptions, progress: Progress) -> None:
        arguments = [f"--listen={options.serve}", *options.runner_arguments()]
        arguments += ["--no-api-key"] * options.no_api_key
        if options.api_key:
            self.manage_server("store the key on", "key", data=options.api_key.encode())
            arguments.append("--api-key-file=../../api-key")
        with progress.task(f"Installing the server on {self.shell.name}"):
            words = "install", small_install.WHEEL, *arguments
            self.manage_server("install the server on", *words, data=small_install.wheel())


def _builds_cuda(shell: Shell, export: Export) -> bool:
    """Only the board's own nvcc is sure to suit its driver, so CUDA is built there."""
    if not export.manifest.get("cuda_arch"):
        return False
    machine = shell.run("look for nvcc on", _NVCC_MACHINE)[-1]
    return machine != "none" if export.board.cpu.name == "host" else machine == "aarch64"


def _export_files(export: Export) -> dict[str, Path]:
    """Its own files, and any sources that the user has added. A runner built here stays here."""
    sources = [
        path.relative_to(export.path).as_posix()
        for folder in ("include", "src", firmware.FOLDER)
        for path in (export.path / folder).rglob("*")
        if path.is_file()
    ]
    names = sorted({*export.manifest["files"], "manifest.json", *sources} - {_RUNNER})
    if lost := [name for name in names if not (export.path / name).is_file()]:
        raise InputError(f"The export {export.path} has lost {lost[0]}. Export the model again.")
    return {name: export.path / name for name in names}


def _open(data: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return data.open("rb") if isinstance(data, Path) else io.BytesIO(data)


def _sha256(data: Path | bytes) -> str:
    with _open(data) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
