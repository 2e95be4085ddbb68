"""Each port's register writes, against the vendor's description and the chip's limits."""

import struct

import pytest

from edgellm.targets.boards import load_board
from edgellm.targets.protocol import TickUnit
from tests.support.chips import CCR, MHZ, MODELS, Nrf52840, Stm32F4, Stm32H7
from tests.support.real_boards import echo_image

RATED_MHZ = {
    "nucleo-f446re": 180,
    "stm32f4-disco": 168,
    "nrf52840-dk": 64,
    "nucleo-h743zi": 400,
    "pico2": 150,
    "pico-plus-2": 150,
}


def boot(board, stuck=(), preset=None, **build):
    chip = MODELS[board](load_board(board), echo_image(board, **build), stuck, preset)
    reported = struct.unpack("<3I", chip.read(12))
    assert reported == (chip.core_hz, chip.core_hz, TickUnit.CYCLES)
    chip.write(b"\0\xff?")
    assert chip.read(99) == b"\0\xff?\0"
    return chip


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
@pytest.mark.parametrize("board", MODELS)
def test_the_board_reaches_its_rated_clock_and_baud_rate(board, toolchain):
    chip = boot(board, toolchain=toolchain)
    assert chip.core_hz == RATED_MHZ[board] * MHZ
    assert chip.fast_flash


@pytest.mark.parametrize(
    ("board", "stuck", "mhz"),
    [
        ("nucleo-f446re", "RCC.CR.PLLRDY", 16),
        ("nucleo-f446re", "PWR.CSR.ODRDY", 16),
        ("nucleo-f446re", "PWR.CSR.ODSWRDY", 16),
        ("stm32f4-disco", "RCC.CFGR.SWS", 16),
        ("nucleo-h743zi", "PWR.CSR1.ACTVOSRDY", 64),
        ("nucleo-h743zi", "PWR.D3CR.VOSRDY", 64),
        ("nucleo-h743zi", "RCC.CR.PLL1RDY", 64),
        ("nucleo-h743zi", "RCC.CFGR.SWS", 64),
        ("nrf52840-dk", "CLOCK.EVENTS_HFCLKSTARTED.EVENTS_HFCLKSTARTED", 64),
        ("pico2", "RESETS.RESET_DONE.PLL_SYS", 12),
        ("pico2", "PLL_SYS.CS.LOCK", 12),
    ],
)
def test_a_flag_that_never_comes_leaves_a_working_board_on_its_slow_clock(board, stuck, mhz):
    assert boot(board, [stuck]).core_hz == mhz * MHZ


@pytest.mark.parametrize(
    ("board", "mhz"), [("nucleo-f446re", 16), ("nucleo-h743zi", 64), ("pico2", 12)]
)
def test_the_safe_clock_leaves_the_pll_off(board, mhz):
    assert boot(board, flags=("-DSAFE_CLOCK=1",)).core_hz == mhz * MHZ


@pytest.mark.parametrize("board", MODELS)
def test_an_overrun_is_cleared_and_counted(board):
    chip = boot(board)
    chip.arrive(b"a" * (chip.fifo_size + 3))
    chip.write(b"?")
    assert chip.read(99) == b"a" * chip.fifo_size + b"?\1"


def test_bytes_wait_in_order_while_the_model_works_and_a_full_buffer_is_counted():
    chip = boot("nucleo-f446re")
    data = bytes(value for value in range(256) if value != ord("?")) * 2
    for byte in data[:260]:
        chip.fifo.append(byte)
        chip.interrupt()
    chip.write(b"!?")
    assert chip.read(999) == data[:256] + b"?\5"


@pytest.mark.parametrize(
    ("revision", "stored", "expected"), [(2, 0x5A, 0), (5, 0x5A, 0x5A), (5, 0, 0)]
)
def test_a_newer_nrf52840_stays_open_only_if_its_owner_chose_that(revision, stored, expected):
    chip = boot("nrf52840-dk", preset={Nrf52840.REVISION: revision, 0x10001208: stored})
    assert chip.state[Nrf52840.APPROTECT_DISABLE] == expected


@pytest.mark.parametrize(
    ("stored", "pins", "resets"),
    [
        ({}, [18, 18], True),
        ({0: 18}, [18, 18], True),
        ({0: 18, 1: 18}, [18, 18], False),
        ({0: 5, 1: 5}, [5, 5], False),
    ],
)
def test_an_erased_nrf52840_gets_its_reset_pin_back_and_any_other_is_left(stored, pins, resets):
    chip = boot("nrf52840-dk", preset={0x10001200 + 4 * copy: pin for copy, pin in stored.items()})
    assert [chip[f"UICR.PSELRESET[{copy}].PIN"] for copy in (0, 1)] == pins
    assert {chip.named(f"UICR.PSELRESET[{copy}].CONNECT") for copy in (0, 1)} == {"Connected"}
    assert chip.named("NVMC.CONFIG.WEN") == "Ren"
    assert (chip.state.get(0xE000ED0C) == 0x05FA0004) == resets  # AIRCR's key and SYSRESETREQ


@pytest.mark.parametrize(("code", "expected"), [(0x10036450, 1), (0x20036450, 0)])
def test_only_revision_y_of_the_h7_gets_its_axi_workaround(code, expected):
    chip = boot("nucleo-h743zi", preset={0x5C001000: code})
    assert chip.state[Stm32H7.AXI_SRAM_ISSUING] == expected


def test_the_pico_2_offers_usb_at_48_mhz_and_lights_its_led():
    chip = boot("pico2")
    assert (chip.usb_hz, chip["USB.SIE_CTRL.PULLUP_EN"], chip.lit) == (48 * MHZ, 1, True)
    assert chip.state[0xE000E100] == 1 << 14  # its interrupt
    assert boot("pico2", ["PLL_USB.CS.LOCK"])["USB.SIE_CTRL.PULLUP_EN"] == 0  # the UART answers


def test_psram_is_mapped_within_the_limits_of_its_chip():
    chip = boot("pico-plus-2")
    assert chip.psram_commands == [("quad", 0xF5), ("single", 0x9F), ("single", 0x35)]
    assert chip["QMI.DIRECT_CSR.EN"] == 0 and chip["XIP_CTRL.CTRL.WRITABLE_M1"]
    assert (chip["QMI.M1_RCMD.PREFIX"], chip["QMI.M1_WCMD.PREFIX"]) == (0xEB, 0x38)
    for way, idle_clocks in (("R", 6), ("W", 0)):
        widths = [chip[f"QMI.M1_{way}FMT.{part}_WIDTH"] for part in ("PREFIX", "ADDR", "DATA")]
        assert (widths, chip[f"QMI.M1_{way}FMT.DUMMY_LEN"]) == ([2, 2, 2], idle_clocks)
    selected = 64 * chip["QMI.M1_TIMING.MAX_SELECT"] + 30 * chip["QMI.M1_TIMING.CLKDIV"]
    assert 4e-6 < selected / chip.core_hz <= 8e-6
    assert chip["QMI.M1_TIMING.MIN_DESELECT"] / chip.core_hz >= 50e-9
    assert chip.core_hz / chip["QMI.M1_TIMING.CLKDIV"] <= 84 * MHZ


def at_last_write(model, board, register, look):
    """What `look` finds in the chip as start-up writes the register for the last time."""
    found = []

    class Watched(model):
        def on_write(self, name, value):
            if name == register:
                found.append(look(self))
            super().on_write(name, value)

    Watched(load_board(board), echo_image(board))
    return found[-1]


def test_the_h7_confirms_its_supply_before_it_fills_any_ram():
    def words_in_ram(chip):
        dtcm = chip.board.regions[1]
        words = struct.iter_unpack("<I", chip.engine.mem_read(dtcm.origin, dtcm.size_bytes))
        return sum(word != (0,) for word in words)

    # The reset handler saves two registers, which it never reads back.
    assert at_last_write(Stm32H7, "nucleo-h743zi", "PWR.CR3", words_in_ram) <= 2


def test_the_f446_switches_to_over_drive_with_no_peripheral_clocked():
    fields = ("PWR.CR.ODSWEN", "RCC.AHB1ENR.GPIOAEN", "RCC.APB1ENR.USART2EN")
    found = at_last_write(Stm32F4, "nucleo-f446re", "PWR.CR", lambda c: [c[f] for f in fields])
    assert found == [1, 0, 0]


def test_a_board_that_sets_has_caches_to_zero_gets_none():
    chip = boot("nucleo-h743zi", edit=("HAS_CACHES 1u", "HAS_CACHES 0u"))
    assert CCR not in chip.state


@pytest.mark.parametrize(
    ("board", "right", "wrong", "complaint"),
    [
        ("nucleo-f446re", "RCC_AHB1ENR |= AHB1ENR_GPIOA;", "", "its clock is off"),
        ("nucleo-f446re", "/ 30000000u", "/ 40000000u", "too few wait states"),
        ("nucleo-f446re", "> 168000000u", "> 180000000u", "no over-drive"),
        ("nucleo-f446re", "AT(BOARD_CLOCK_HZ / 4u)", "AT(BOARD_CLOCK_HZ / 2u)", "baud"),
        ("nucleo-f446re", "PWR_CR REGISTER(0x40007000u)", "PWR_CR REGISTER(0x40007008u)", "no reg"),
        # Ethernet and the hash unit, which only the chips' siblings have.
        ("nucleo-f446re", "|= AHB1ENR_GPIOA;", "|= 1u << 25;", "reserved bits 0x2000000"),
        ("stm32f4-disco", "RCC_AHB1ENR |= AHB1ENR_GPIOA;", "(&RCC_AHB1ENR)[1] = 32u;", "bits 0x20"),
        ("stm32f4-disco", "(7u << 8)", "(7u << 4)", "reserved bits"),
        ("nucleo-h743zi", "USART_ICR = ISR_ORE;", "", "repeat for ever"),
        ("pico2", "GPIO_CTRL(pin) = FUNCTION_UART;", "", "pin 0"),
        ("pico2", "FLASH_CLOCK_PAD = PAD_FAST_8_MA;", "", "clock pad"),
        ("pico2", "line < 4u", "line < 3u", "data pad 3"),
        ("pico2", "CLK_USB_CTRL = PERI_ENABLE;", "", "USB is in reset|no 48 MHz"),
        ("pico-plus-2", 'IN_SECTION(".ramfunc.psram")', "", "flash cannot be read"),
        ("nrf52840-dk", "NVMC_CONFIG = WRITE_ENABLED;", "", "not writable"),
    ],
)
def test_the_models_catch_a_planted_mistake(board, right, wrong, complaint):
    with pytest.raises(AssertionError, match=complaint):
        boot(board, edit=(right, wrong)).arrive(bytes(40))
