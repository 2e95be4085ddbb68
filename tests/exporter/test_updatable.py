"""Firmware that takes retrained weights, and refuses all others."""

import json
import shutil
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile
from intelhex import IntelHex

import edgellm
from edgellm.cli import run_command
from edgellm.device import hardware, probes
from edgellm.device.build import build_firmware
from edgellm.device.client import DamagedWeightsError
from edgellm.device.emulators import emulator_command
from edgellm.device.launch import serve
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.boards.conftest import desk  # noqa: F401
from tests.support import encoders, models, needs
from tests.support.exports import quick_export
from tests.support.schemas import integer, record

OTHER_SCHEMA = record(["value"], device={"enum": ["light", "fan"]}, value=integer(0, 100))


def encoder(folder, board="host", schema=encoders.LEVELS, **training):
    model = encoders.random_encoder(schema, n_layers=1, **training)
    return quick_export(model, folder, board, updatable=True, context=12)


def sources(export):
    paths = (
        p for part in ("src", "include", "firmware") for p in export.path.glob(f"{part}/**/*.*")
    )
    return {p.name: p.read_bytes() for p in paths if p.name != "model_weights.c"}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    needs.tool("gcc")
    export = encoder(tmp_path_factory.mktemp("first") / "out")
    return export, build_firmware(export, "gcc")


def test_a_runner_takes_a_retrained_encoder_with_its_threshold_and_its_self_test(first, tmp_path):
    old, runner = first
    new = encoder(tmp_path / "new", seed=1, threshold=0.25)
    assert old.model_id != new.model_id and sources(old) == sources(new)
    exponents = [[each.exponent for each in e.graph.integers.values()] for e in (old, new)]
    assert exponents[0] != exponents[1]
    with serve([runner, new.path / "weights.bin"]) as device:
        assert "self-test" in verify(new, device).passed
        assert verify(old, device).failed == "firmware"


def test_a_runner_takes_a_decoders_new_weights(tmp_path):
    needs.tool("gcc")
    model = models.random_model(models.FEATURES["convolutions"])
    louder = {name: 5 * model.tensor(name) for name in model.tensors if name.endswith(".weight")}
    settings = {"updatable": True, "context": 8, "score_rows": 3, "portable": True}
    old = quick_export(model, tmp_path / "old", **settings)
    new = quick_export(
        replace(model, tensors={**model.tensors, **louder}), tmp_path / "new", **settings
    )
    assert sources(old) == sources(new)
    with serve(
        [build_firmware(old, "gcc", more_flags=["-O0"]), new.path / "weights.bin"]
    ) as device:
        assert {"decode", "score", "self-test"} <= set(verify(new, device).passed)
    fixed = quick_export(new, tmp_path / "fixed", updatable=False)
    assert (fixed.model_id, fixed.layout_id) == (new.model_id, None)


@pytest.mark.parametrize(
    "fault", ["schema", "shapes", "first half", "second half", "digest", "short"]
)
def test_other_weights_and_half_an_update_are_refused(first, tmp_path, fault):
    old, runner = first
    changes = {"schema": {"schema": OTHER_SCHEMA}, "shapes": {"dim": 72}}.get(fault, {"seed": 1})
    before = (old.path / "weights.bin").read_bytes()
    after = (encoder(tmp_path / "new", **changes).path / "weights.bin").read_bytes()
    half = len(after) // 2
    assert (len(before) == len(after)) == (fault != "shapes")
    written = {
        "first half": after[:half] + before[half:],
        "second half": before[:half] + after[half:],
        "digest": after[:16] + before[16:32] + after[32:],
        "short": after[:half],
    }
    (tmp_path / "weights.bin").write_bytes(written.get(fault, after))
    cause = {"schema": "another schema", "shapes": "other shapes", "short": "size"}.get(
        fault, "CRC"
    )
    with (
        serve([runner, tmp_path / "weights.bin"]) as device,
        pytest.raises(DamagedWeightsError, match=cause),
    ):
        edgellm.answer(old, "fan", device)


def test_the_boards_sectors_are_never_finer_than_pyocds():
    from pyocd.target import TARGET

    for name, target in (
        ("stm32f4-disco", "stm32f429xg"),
        ("nrf52840-dk", "nrf52840"),
        ("pico", "rp2040"),
    ):
        flash, offset = load_board(name).regions[0], 0
        while (offset := flash.sector_from(offset + 1)) < flash.size_bytes:
            region = TARGET[target].MEMORY_MAP.get_region_for_address(flash.origin + offset)
            assert (flash.origin + offset - region.start) % region.sector_size == 0


def test_flash_loads_the_weights_alone_under_firmware_that_takes_them(
    tmp_path,
    desk,  # noqa: F811
    monkeypatch,
    capsys,
):
    """The board is its own image in QEMU, and the probe writes into that file."""
    needs.tool("qemu-system-arm")
    board, loads = "nucleo-f446re", []
    old, new = encoder(tmp_path / "old", board), encoder(tmp_path / "new", board, seed=1)
    image = shutil.copy(build_firmware(old), tmp_path / "chip.elf")
    with image.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".weights").header

    def program(loader, command, folder, unlock):
        loads.append(written := IntelHex(str(folder / "firmware.hex")))
        with image.open("r+b") as file:
            file.seek(section["sh_offset"] + written.minaddr() - section["sh_addr"])
            file.write(written.tobinstr())

    def flash(export):
        words = [
            export.path,
            "--weights-only",
            "--quick",
            "--probe",
            "A",
            "--port",
            "uart",
            "--json",
        ]
        return run_command(["flash", *map(str, words)]), json.loads(capsys.readouterr().out)

    desk.install("openocd")
    monkeypatch.setattr(probes, "load_through_probe", program)
    booting = emulator_command(old.board, image, "qemu")
    monkeypatch.setattr(hardware, "connect", lambda port, **how: serve(booting, "qemu", image))
    code, result = flash(encoder(tmp_path / "other", board, OTHER_SCHEMA))
    assert (code, loads) == (6, []) and "Nothing was loaded" in result["error"]
    code, result = flash(new)
    assert (result.get("error"), result["verified"]) == (None, True)
    assert loads[0].segments() == [
        (0x0800C000, 0x0800C000 + len((new.path / "weights.bin").read_bytes()))
    ]
    assert flash(quick_export(new, tmp_path / "fixed", board, updatable=False))[0] == 2
