"""The image formats, against objcopy and a UF2 reader that others wrote."""

import struct
import subprocess
from dataclasses import replace

import pytest

from edgellm.device.images import write_images
from edgellm.errors import ToolError
from edgellm.targets.boards import load_board
from tests.support import needs
from tests.support.real_boards import REAL_BOARDS, echo_image


def objcopy(path, source_format, folder):
    command = [needs.tool("arm-none-eabi-objcopy"), "-I", source_format, "-O", "binary"]
    subprocess.run([*command, path, folder / "theirs.bin"], check=True)
    return (folder / "theirs.bin").read_bytes()


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
@pytest.mark.parametrize("name", REAL_BOARDS)
def test_bin_and_hex_hold_what_objcopy_finds_in_the_elf(tmp_path, name, toolchain):
    board = load_board(name)
    images = write_images(echo_image(name, toolchain), board, tmp_path)
    (binary,) = (path.read_bytes() for path in images.bins.values())
    theirs = objcopy(images.elf, "elf32-littlearm", tmp_path)
    # objcopy fills the gaps between sections with zeros, and edgellm leaves them erased.
    assert {pair for pair in zip(binary, theirs, strict=True) if pair[0] != pair[1]} <= {(255, 0)}
    assert binary == objcopy(images.hex, "ihex", tmp_path)
    flash, ram = (next(r for r in board.regions if r.kind == kind) for kind in ("flash", "ram"))
    stack, entry = struct.unpack_from("<2I", binary, 256 * (name == "pico"))
    assert 0 < stack - ram.origin <= ram.size_bytes and 0 < entry - flash.origin < len(binary)
    assert (images.uf2 is not None) == name.startswith("pico")


@pytest.mark.parametrize(("name", "family"), [("pico", 0xE48BFF56), ("pico2", 0xE48BFF59)])
def test_a_uf2_file_has_every_page_in_order(tmp_path, name, family):
    images = write_images(echo_image(name), load_board(name), tmp_path)
    blocks = list(struct.iter_unpack("<8I256s220sI", images.uf2.read_bytes()))
    assert {(b[0], b[1], b[4], b[10]) for b in blocks} == {
        (0x0A324655, 0x9E5D5157, 256, 0x0AB16F30)
    }
    if name == "pico2":
        first = blocks.pop(0)
        assert first[2:9] == (0xA000, 0x10FFFF00, 256, 0, 2, 0xE48BFF57, b"\xef" * 256)
        assert first[9].rstrip(b"\0") == struct.pack("<I", 0x9957E304)
    for number, block in enumerate(blocks):
        assert block[2:8] == (0x2000, 0x10000000 + 256 * number, 256, number, len(blocks), family)
    binary = images.bins["flash"].read_bytes()
    assert b"".join(block[8] for block in blocks) == binary + b"\xff" * (-len(binary) % 256)


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
def test_the_pico_2_has_its_image_definition_in_the_first_4_kib(tmp_path, toolchain):
    images = write_images(echo_image("pico2", toolchain), load_board("pico2"), tmp_path)
    block = struct.pack("<5I", 0xFFFFDED3, 0x10210142, 0x1FF, 0, 0xAB123579)
    assert images.bins["flash"].read_bytes()[:4096].index(block) % 4 == 0


def test_an_edited_second_stage_is_refused_with_the_crc_that_mends_it(tmp_path):
    board = load_board("pico")
    right = write_images(echo_image("pico"), board, tmp_path).bins["flash"].read_bytes()[252:256]
    word = int.from_bytes(right, "little")
    with pytest.raises(ToolError, match=f"must end with the word {word:#010x}"):
        write_images(echo_image("pico", edit=(f"0x{word:08X}", "0")), board, tmp_path)


def test_a_section_outside_the_flash_is_refused(tmp_path):
    board = load_board("nucleo-f446re")
    small = replace(board, regions=(replace(board.regions[0], size_bytes=256), *board.regions[1:]))
    with pytest.raises(ToolError, match=r"\.text is stored at 0x08000000, outside the flash"):
        write_images(echo_image(board.name), small, tmp_path)
