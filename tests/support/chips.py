"""Runs a board's own image in unicorn, against strict models of its clocks, pins and UART.

Emulators accept firmware that set nothing up. These models know registers only by the names in a
description, refuse any other access, and work out the clock and baud rate from what was written.
"""

import re
from collections import deque

import unicorn
from unicorn import arm_const as arm

from edgellm.device.images import flash_contents
from tests.support.registers import read_table, vendor_svd

MHZ = 1_000_000
PAGE = 0x1000
VTOR, CCR, NVIC_ENABLE, DWT_CONTROL = 0xE000ED08, 0xE000ED14, 0xE000E100, 0xE0001000
RETURN = 0x90000000  # where an interrupt handler returns to


class Chip:
    """It is also a serial port. `stuck` names flags that never change, such as "RCC.CR.PLLRDY"."""

    port, timeout, write_timeout = "model", None, None
    uart: str
    fifo_size = 1
    may_clear_reserved = False
    unlisted: dict = {}  # noqa: RUF012  (addresses outside the description, and what they hold)

    def __init__(self, board, elf, stuck=(), preset=None):
        self.board, self.stuck, self.description = board, stuck, self.describe(board)
        self.by_address = {r.address: r for r in self.description.registers.values()}
        self.state = {**self.unlisted, DWT_CONTROL: 0x40000000}
        self.state |= {r.address: r.reset for r in self.by_address.values()} | (preset or {})
        self.fifo, self.sent, self.overrun, self.error = deque(), bytearray(), False, None
        self.engine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.engine.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{board.cpu.unicorn_model}"))
        for region in board.regions:
            self.engine.mem_map(region.origin, -(-region.size_bytes // PAGE) * PAGE)
        for region, data in flash_contents(elf, board).items():
            self.engine.mem_write(region.origin, data)
        self.engine.mem_map(RETURN, PAGE)
        for page in {address // PAGE * PAGE for address in (*self.state, VTOR)}:
            self.engine.mmio_map(
                page, PAGE, self._guard(self._load), page, self._guard(self._store), page
            )
        self.state[VTOR] = board.regions[0].origin
        self.engine.reg_write(arm.UC_ARM_REG_SP, self._vector(0))
        self._run(self._vector(1))

    def __getitem__(self, path):
        """A field, such as "RCC.CR.PLLON". Some files give one bit each to PLLN0, PLLN1, ..."""
        register, low, width = self._locate(path)
        return self.state[register.address] >> low & (1 << width) - 1

    def __setitem__(self, path, value):
        register, low, width = self._locate(path)
        if path not in self.stuck:
            others = self.state[register.address] & ~((1 << width) - 1 << low)
            self.state[register.address] = others | value << low

    def write(self, data):
        for byte in data:
            self.arrive(bytes([byte]))

    def arrive(self, data):
        """The bytes come with no interrupt between them, and then the firmware runs until idle."""
        self.overrun = len(data) > self.fifo_size
        self.fifo.extend(data[: self.fifo_size])
        self.interrupt()
        self._run(self.engine.reg_read(arm.UC_ARM_REG_PC))

    def interrupt(self):
        number = self.description.interrupts[self.uart]
        assert self.state.get(NVIC_ENABLE + 4 * (number // 32)) == 1 << number % 32
        self.check_uart()
        saved = self.engine.context_save()
        self.engine.reg_write(arm.UC_ARM_REG_LR, RETURN | 1)
        self._run(self._vector(16 + number))
        self.engine.context_restore(saved)
        assert not self.fifo and not self.overrun, "the interrupt would repeat for ever"

    @property
    def in_waiting(self):
        return len(self.sent)

    def read(self, count):
        data, self.sent = bytes(self.sent[:count]), self.sent[count:]
        return data

    def send(self, byte):
        if not self.sent:
            self.check_uart()
        self.sent.append(byte & 0xFF)

    def check_baud(self, baud):
        assert abs(baud / 115200 - 1) < 0.005, f"the UART runs at {baud:.0f} baud"

    def _locate(self, path):
        name, _, field = path.rpartition(".")
        register = self.description.registers[name]
        if field in register.fields:
            return register, *register.fields[field]
        bits = [
            low for key, (low, _) in register.fields.items() if re.fullmatch(rf"{field}\d", key)
        ]
        return register, min(bits), len(bits)

    def _vector(self, number):
        return int.from_bytes(self.engine.mem_read(self.state[VTOR] + 4 * number, 4), "little")

    def _run(self, pc):
        """Until the core sleeps, or a handler returns."""
        self.engine.emu_start(pc | 1, RETURN)
        if self.error:
            raise self.error

    def _guard(self, access):
        def guarded(engine, offset, size, *value_and_page):
            *value, page = value_and_page
            try:
                assert size == 4
                return access(page + offset, *value)
            except AssertionError as error:
                self.error = self.error or error
                engine.emu_stop()
                return 0

        return guarded

    def _known(self, address):
        outside = address >= 0xE0000000 or address in self.unlisted
        assert outside or address in self.by_address, f"there is no register at {address:#x}"
        return self.by_address.get(address)

    def _load(self, address):
        register = self._known(address)
        special = self.on_read(register.name) if register else None
        return self.state.get(address, 0) if special is None else special

    def _store(self, address, value):
        if register := self._known(address):
            changed = (value ^ self.state[address]) & ~register.writable
            documented = sum((1 << width) - 1 << low for low, width in register.fields.values())
            assert register.writable, f"{register.name} is read-only"
            wrong = changed & ~documented & (value if self.may_clear_reserved else ~0)
            assert not wrong, f"reserved bits {wrong:#x} of {register.name}"
            value ^= changed & documented
        self.state[address] = value
        if register:
            self.on_write(register.name, value)


class Stm32(Chip):
    gpio: str
    pins: tuple
    gates: dict

    def check_gate(self, name):
        gate = self.gates.get(name.partition(".")[0])
        assert not gate or self[gate], f"{name} is written while its clock is off"

    def check_pins(self):
        for pin in self.pins:
            half = "H" if pin >= 8 else "L"
            assert self[f"{self.gpio}.MODER.MODER{pin}"] == 2, f"pin {pin} is not the UART's"
            assert self[f"{self.gpio}.AFR{half}.AFR{half}{pin}"] == 7, (
                f"pin {pin} is not the UART's"
            )

    def divided(self, hz, path, first):
        """A prescaler halves from its `first` value up."""
        return hz >> max(self[path] - first + 1, 0)


class Stm32F4(Stm32):
    uart, gpio, pins = "USART2", "GPIOA", (2, 3)
    gates = {  # noqa: RUF012
        "USART2": "RCC.APB1ENR.USART2EN",
        "PWR": "RCC.APB1ENR.PWREN",
        "GPIOA": "RCC.AHB1ENR.GPIOAEN",
    }

    def describe(self, board):
        """pyOCD has ST's file for a sibling of each chip. What only the sibling has is removed."""
        blocks = ("RCC", "PWR", "FLASH", "GPIOA", "USART2")
        if "446" not in board.name:
            return vendor_svd("STM32F41x.svd", blocks, "CRYP|HASH|HSAH")
        peripherals = "ETHMAC|CCMDATARAM|SRAM3|DMA2D|LTDC|RNG|GPIO[IJK]|UART[78]|SPI[56]"
        return vendor_svd("STM32F429x.svd", blocks, f"{peripherals}|FLASH.(OPT)?CR")

    @property
    def core_hz(self):
        if self["RCC.CFGR.SWS"] == 0:
            return 16 * MHZ
        assert (self["RCC.CFGR.SWS"], self["RCC.PLLCFGR.PLLSRC"], self["RCC.CR.PLLRDY"]) == (
            2,
            0,
            1,
        )
        reference = 16 * MHZ // self["RCC.PLLCFGR.PLLM"]
        vco = reference * self["RCC.PLLCFGR.PLLN"]
        assert MHZ <= reference <= 2 * MHZ and 192 * MHZ <= vco <= 432 * MHZ
        assert vco / self["RCC.PLLCFGR.PLLQ"] <= 48 * MHZ
        return vco // (2 + 2 * self["RCC.PLLCFGR.PLLP"])

    def bus_hz(self, number):
        ahb = self.divided(self.core_hz, "RCC.CFGR.HPRE", 8)
        return self.divided(ahb, f"RCC.CFGR.PPRE{number}", 4)

    def on_write(self, name, value):
        self.check_gate(name)
        self["RCC.CR.PLLRDY"] = self["RCC.CR.PLLON"]
        self["RCC.CFGR.SWS"] = self["RCC.CFGR.SW"]
        if name == "PWR.CR":
            self["PWR.CSR.ODRDY"] = self["PWR.CR.ODEN"]
            self["PWR.CSR.ODSWRDY"] = self["PWR.CR.ODSWEN"] & self["PWR.CSR.ODRDY"]
        if name == "USART2.DR":
            return self.send(value)
        hz = self.core_hz
        assert hz <= 30 * MHZ * (1 + self["FLASH.ACR.LATENCY"]), "too few wait states"
        assert hz <= 168 * MHZ or self["PWR.CSR.ODSWRDY"], "no over-drive"
        assert self.bus_hz(1) <= 45 * MHZ and self.bus_hz(2) <= 90 * MHZ, "a bus is too fast"
        return None

    def on_read(self, name):
        if name == "USART2.SR":
            self["USART2.SR.TXE"], self["USART2.SR.RXNE"] = 1, bool(self.fifo)
            self["USART2.SR.ORE"] = self.overrun
        if name == "USART2.DR":
            self.overrun &= not self["USART2.SR.ORE"]
            return self.fifo.popleft() if self.fifo else 0
        return None

    def check_uart(self):
        self.check_pins()
        assert all(self[f"USART2.CR1.{bit}"] for bit in ("UE", "TE", "RE", "RXNEIE"))
        assert not any(self[f"USART2.CR1.{bit}"] for bit in ("M", "PCE", "OVER8"))
        divisor = 16 * self["USART2.BRR.DIV_Mantissa"] + self["USART2.BRR.DIV_Fraction"]
        self.check_baud(self.bus_hz(1) / divisor)

    @property
    def fast_flash(self):
        return all(self[f"FLASH.ACR.{bit}"] for bit in ("PRFTEN", "ICEN", "DCEN"))


class Nrf52840(Chip):
    uart, fifo_size, core_hz = "UART0", 6, 64 * MHZ
    may_clear_reserved = True  # as Nordic's own drivers do
    # The debug lock and the chip's revision are newer than pyOCD's copy of the description.
    APPROTECT_DISABLE, REVISION = 0x40000558, 0x10000134
    unlisted = {APPROTECT_DISABLE: 0, REVISION: 2}  # noqa: RUF012

    def describe(self, board):
        return vendor_svd("nrf52840.svd", ("CLOCK", "NVMC", "UICR", "P0", "UART0"))

    def named(self, path):
        register, _, field = path.rpartition(".")
        values = self.description.registers[register].values
        return next(
            name for (f, name), value in values.items() if (f, value) == (field, self[path])
        )

    def word(self, name):
        return self.state[self.description.registers[name].address]

    def on_write(self, name, value):
        if name == "CLOCK.TASKS_HFCLKSTART":
            self["CLOCK.EVENTS_HFCLKSTARTED.EVENTS_HFCLKSTARTED"] = 1
        if name.startswith("UICR."):
            assert self.named("NVMC.CONFIG.WEN") == "Wen", "the UICR is not writable"
        if name.startswith("UART0.PSEL"):
            assert self.named("UART0.ENABLE.ENABLE") == "Disabled"
        if name == "UART0.TXD":
            self.send(value)
            self["UART0.EVENTS_TXDRDY.EVENTS_TXDRDY"] = 1
        if name == "UART0.ERRORSRC":
            self.overrun &= not self["UART0.ERRORSRC.OVERRUN"]

    def interrupt(self):
        self["UART0.EVENTS_RXDRDY.EVENTS_RXDRDY"] = 1
        super().interrupt()
        assert not self.word("UART0.EVENTS_RXDRDY")

    def on_read(self, name):
        if name == "NVMC.READY":
            self["NVMC.READY.READY"] = 1
        if name == "UART0.ERRORSRC":
            self["UART0.ERRORSRC.OVERRUN"] = self.overrun
        if name == "UART0.RXD":
            if len(self.fifo) > 1:
                self["UART0.EVENTS_RXDRDY.EVENTS_RXDRDY"] = 1
            return self.fifo.popleft()
        return None

    def check_uart(self):
        assert (self.word("UART0.PSEL.TXD"), self.word("UART0.PSEL.RXD")) == (6, 8)
        assert (self.named("P0.PIN_CNF[6].DIR"), self["P0.OUTSET.PIN6"]) == ("Output", 1)
        assert self.named("P0.PIN_CNF[8].DIR") == "Input"
        assert self.named("P0.PIN_CNF[8].INPUT") == "Connect"
        assert self.named("UART0.BAUDRATE.BAUDRATE") == "Baud115200"
        assert self.named("UART0.ENABLE.ENABLE") == "Enabled"
        assert self["UART0.INTENSET.RXDRDY"] and not self.word("UART0.CONFIG")
        assert self.word("UART0.TASKS_STARTRX") and self.word("UART0.TASKS_STARTTX")

    @property
    def fast_flash(self):
        return self.named("NVMC.ICACHECNF.CACHEEN") == "Enabled"


# pyOCD has no SVD file of the next two chips. These tables follow the vendors' C headers.
STM32H743 = """
RCC.CR 58024400 83 PLL1ON@24 PLL1RDY@25
RCC.CFGR 58024410 0 SW@0+3 SWS@3+3
RCC.D1CFGR 58024418 0 HPRE@0+4 D1PPRE@4+3 D1CPRE@8+4
RCC.D2CFGR 5802441C 0 D2PPRE1@4+3 D2PPRE2@8+3
RCC.D3CFGR 58024420 0 D3PPRE@4+3
RCC.PLLCKSELR 58024428 02020200 PLLSRC@0+2 DIVM1@4+6 DIVM2@12+6 DIVM3@20+6
RCC.PLLCFGR 5802442C 01FF0000 PLL1FRACEN@0 PLL1VCOSEL@1 PLL1RGE@2+2 DIVP1EN@16 DIVQ1EN@17
    DIVR1EN@18 DIVP2EN@19 DIVQ2EN@20 DIVR2EN@21 DIVP3EN@22 DIVQ3EN@23 DIVR3EN@24
RCC.PLL1DIVR 58024430 01010280 N1@0+9 P1@9+7 Q1@16+7 R1@24+7
RCC.AHB2ENR 580244DC 0 SRAM1EN@29 SRAM2EN@30 SRAM3EN@31
RCC.AHB4ENR 580244E0 0 GPIODEN@3
RCC.APB1LENR 580244E8 0 USART3EN@18
PWR.CSR1 58024804 0 ACTVOSRDY@13
PWR.CR3 5802480C 6 BYPASS@0 LDOEN@1 SCUEN@2
PWR.D3CR 58024818 4000 VOSRDY@13 VOS@14+2
FLASH.ACR 52002000 37 LATENCY@0+4 WRHIGHFREQ@4+2
DBGMCU.IDCODE 5C001000 20036450 REV_ID@16+16
GPIOD.MODER 58020C00 FFFFFFFF MODER8@16+2 MODER9@18+2
GPIOD.PUPDR 58020C0C 0 PUPD8@16+2 PUPD9@18+2
GPIOD.AFRH 58020C24 0 AFRH8@0+4 AFRH9@4+4
USART3.CR1 40004800 0 UE@0 RE@2 TE@3 RXNEIE_RXFNEIE@5 FIFOEN@29
USART3.BRR 4000480C 0 DIV_FRACTION@0+4 DIV_MANTISSA@4+12
USART3.ISR 4000481C 80 ORE@3 RXNE_RXFNE@5 TXE_TXFNF@7
USART3.ICR 40004820 0 ORECF@3
USART3.RDR 40004824 0 RDR@0+9
USART3.TDR 40004828 0 TDR@0+9
"""
RP2350 = """
CLOCKS.CLK_REF_CTRL 40010030 0 SRC@0+2 AUXSRC@5+2
CLOCKS.CLK_REF_DIV 40010034 40000 INT@16+8
CLOCKS.CLK_REF_SELECTED 40010038 1 BITS@0+4
CLOCKS.CLK_SYS_CTRL 4001003C 41 SRC@0 AUXSRC@5+3
CLOCKS.CLK_SYS_DIV 40010040 10000 FRAC@0+16 INT@16+16
CLOCKS.CLK_SYS_SELECTED 40010044 2 BITS@0+2
CLOCKS.CLK_PERI_CTRL 40010048 0 AUXSRC@5+3 ENABLE@11
CLOCKS.CLK_USB_CTRL 40010060 0 AUXSRC@5+3 ENABLE@11
CLOCKS.CLK_USB_DIV 40010064 10000 INT@16+4
RESETS.RESET 40020000 1FFFFFFF IO_BANK0@6 PADS_BANK0@9 PLL_SYS@14 PLL_USB@15 UART0@26 USB@28
RESETS.RESET_DONE 40020008 0 IO_BANK0@6 PADS_BANK0@9 PLL_SYS@14 PLL_USB@15 UART0@26 USB@28
IO_BANK0.GPIO25_CTRL 400280CC 1F FUNCSEL@0+5
IO_BANK0.GPIO47_CTRL 4002817C 1F FUNCSEL@0+5
PADS_BANK0.GPIO25 40038068 116 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_BANK0.GPIO47 400380C0 116 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
SIO.GPIO_OUT_SET D0000018 0 BITS@0+32
SIO.GPIO_OUT_CLR D0000020 0 BITS@0+32
SIO.GPIO_OE_SET D0000038 0 BITS@0+32
PLL_USB.CS 40058000 1 REFDIV@0+6 LOCK@31
PLL_USB.PWR 40058004 2D PD@0 DSMPD@2 POSTDIVPD@3 VCOPD@5
PLL_USB.FBDIV_INT 40058008 0 BITS@0+12
PLL_USB.PRIM 4005800C 77000 POSTDIV2@12+3 POSTDIV1@16+3
USB.MAIN_CTRL 50110040 4 CONTROLLER_EN@0 HOST_NDEVICE@1 PHY_ISO@2
USB.SIE_CTRL 5011004C 8000 PULLDOWN_EN@15 PULLUP_EN@16 EP0_INT_1BUF@29
USB.USB_MUXING 50110074 1 TO_PHY@0 SOFTCON@3
USB.USB_PWR 50110078 0 VBUS_DETECT@2 VBUS_DETECT_OVERRIDE_EN@3
USB.INTE 50110090 0 BUFF_STATUS@4 BUS_RESET@12 SETUP_REQ@16
XIP_CTRL.CTRL 400C8000 83 EN_SECURE@0 EN_NONSECURE@1 WRITABLE_M1@11
QMI.DIRECT_CSR 400D0000 1800000 EN@0 BUSY@1 ASSERT_CS1N@3 RXEMPTY@16 CLKDIV@22+8
QMI.DIRECT_TX 400D0004 0 DATA@0+16 IWIDTH@16+2 OE@19
QMI.DIRECT_RX 400D0008 0 DATA@0+16
QMI.M1_TIMING 400D0020 40000004 CLKDIV@0+8 RXDELAY@8+3 MIN_DESELECT@12+5 MAX_SELECT@17+6
    PAGEBREAK@28+2 COOLDOWN@30+2
QMI.M1_RFMT 400D0024 1000 PREFIX_WIDTH@0+2 ADDR_WIDTH@2+2 SUFFIX_WIDTH@4+2 DUMMY_WIDTH@6+2
    DATA_WIDTH@8+2 PREFIX_LEN@12 DUMMY_LEN@16+3
QMI.M1_RCMD 400D0028 A003 PREFIX@0+8 SUFFIX@8+8
QMI.M1_WFMT 400D002C 1000 PREFIX_WIDTH@0+2 ADDR_WIDTH@2+2 SUFFIX_WIDTH@4+2 DUMMY_WIDTH@6+2
    DATA_WIDTH@8+2 PREFIX_LEN@12 DUMMY_LEN@16+3
QMI.M1_WCMD 400D0030 A002 PREFIX@0+8 SUFFIX@8+8
IO_BANK0.GPIO0_CTRL 40028004 1F FUNCSEL@0+5
IO_BANK0.GPIO1_CTRL 4002800C 1F FUNCSEL@0+5
PADS_BANK0.GPIO0 40038004 116 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_BANK0.GPIO1 40038008 116 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
XOSC.CTRL 40048000 0 FREQ_RANGE@0+12 ENABLE@12+12
XOSC.STATUS 40048004 0 STABLE@31
XOSC.STARTUP 4004800C 0 DELAY@0+14
PLL_SYS.CS 40050000 1 REFDIV@0+6 LOCK@31
PLL_SYS.PWR 40050004 2D PD@0 DSMPD@2 POSTDIVPD@3 VCOPD@5
PLL_SYS.FBDIV_INT 40050008 0 BITS@0+12
PLL_SYS.PRIM 4005000C 77000 POSTDIV2@12+3 POSTDIV1@16+3
UART0.UARTDR 40070000 0 DATA@0+8 OE@11
UART0.UARTFR 40070018 90 RXFE@4 TXFF@5
UART0.UARTIBRD 40070024 0 BAUD_DIVINT@0+16
UART0.UARTFBRD 40070028 0 BAUD_DIVFRAC@0+6
UART0.UARTLCR_H 4007002C 0 FEN@4 WLEN@5+2
UART0.UARTCR 40070030 300 UARTEN@0 TXE@8 RXE@9
UART0.UARTIMSC 40070038 0 RXIM@4 RTIM@6
PADS_QSPI.SCLK 40040004 56 SLEWFAST@0 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_QSPI.SD0 40040008 56 SLEWFAST@0 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_QSPI.SD1 4004000C 56 SLEWFAST@0 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_QSPI.SD2 40040010 5A SLEWFAST@0 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
PADS_QSPI.SD3 40040014 5A SLEWFAST@0 SCHMITT@1 PDE@2 PUE@3 DRIVE@4+2 IE@6 OD@7 ISO@8
QMI.M0_TIMING 400D000C 60007203 CLKDIV@0+8 RXDELAY@8+3
QMI.M0_RCMD 400D0014 EB PREFIX@0+8
"""  # The clocks' and the QMI's values are those that the boot ROM leaves.
# The flash pads have their reset values, without the isolation.


class Stm32H7(Stm32):
    uart, gpio, pins, fifo_size = "USART3", "GPIOD", (8, 9), 16
    gates = {"USART3": "RCC.APB1LENR.USART3EN", "GPIOD": "RCC.AHB4ENR.GPIODEN"}  # noqa: RUF012
    AXI_SRAM_ISSUING = 0x51008108
    unlisted = {AXI_SRAM_ISSUING: 0}  # noqa: RUF012

    def describe(self, board):
        return read_table(STM32H743, USART3=39)

    @property
    def core_hz(self):
        if self["RCC.CFGR.SWS"] == 0:
            return 64 * MHZ
        assert (self["RCC.CFGR.SWS"], self["RCC.PLLCKSELR.PLLSRC"]) == (3, 0)
        assert self["RCC.CR.PLL1RDY"] and self["RCC.PLLCFGR.DIVP1EN"]
        reference = 64 * MHZ // self["RCC.PLLCKSELR.DIVM1"]
        lowest = MHZ << self["RCC.PLLCFGR.PLL1RGE"]
        vco = reference * (1 + self["RCC.PLL1DIVR.N1"])
        assert lowest <= reference <= 2 * lowest and 192 * MHZ <= vco <= 836 * MHZ
        return self.divided(vco // (1 + self["RCC.PLL1DIVR.P1"]), "RCC.D1CFGR.D1CPRE", 8)

    @property
    def ahb_hz(self):
        return self.divided(self.core_hz, "RCC.D1CFGR.HPRE", 8)

    def on_write(self, name, value):
        self.check_gate(name)
        self["RCC.CR.PLL1RDY"] = self["RCC.CR.PLL1ON"]
        self["RCC.CFGR.SWS"] = self["RCC.CFGR.SW"]
        self["PWR.CSR1.ACTVOSRDY"] = (self["PWR.CR3.LDOEN"], self["PWR.CR3.SCUEN"]) == (1, 0)
        self["PWR.D3CR.VOSRDY"] = self["PWR.CSR1.ACTVOSRDY"]
        if name == "USART3.TDR":
            return self.send(value)
        if name == "USART3.ICR":
            self.overrun &= not self["USART3.ICR.ORECF"]
        scale_1 = self["PWR.D3CR.VOS"] == 3 and self["PWR.D3CR.VOSRDY"]
        assert self.core_hz <= (400 if scale_1 else 200) * MHZ, "too little voltage"
        per_wait_state = (70 if scale_1 else 45) * MHZ
        assert self.ahb_hz <= per_wait_state * (1 + self["FLASH.ACR.LATENCY"]), (
            "too few wait states"
        )
        buses = ("D1CFGR.D1PPRE", "D2CFGR.D2PPRE1", "D2CFGR.D2PPRE2", "D3CFGR.D3PPRE")
        assert self.ahb_hz <= 200 * MHZ, "a bus is too fast"
        assert all(self.divided(self.ahb_hz, f"RCC.{bus}", 4) <= 100 * MHZ for bus in buses)
        return None

    def on_read(self, name):
        if name == "USART3.ISR":
            self["USART3.ISR.ORE"], self["USART3.ISR.RXNE_RXFNE"] = self.overrun, bool(self.fifo)
        return self.fifo.popleft() if name == "USART3.RDR" else None

    def check_uart(self):
        self.check_pins()
        assert all(
            self[f"USART3.CR1.{bit}"] for bit in ("UE", "TE", "RE", "RXNEIE_RXFNEIE", "FIFOEN")
        )
        assert all(self[f"RCC.AHB2ENR.SRAM{number}EN"] for number in (1, 2, 3))
        divisor = 16 * self["USART3.BRR.DIV_MANTISSA"] + self["USART3.BRR.DIV_FRACTION"]
        self.check_baud(self.divided(self.ahb_hz, "RCC.D2CFGR.D2PPRE1", 4) / divisor)

    @property
    def fast_flash(self):
        return self["FLASH.ACR.LATENCY"] == 2 and self.state[CCR] >> 16 & 3 == 3


class Rp2350(Chip):
    uart, fifo_size = "UART0", 32
    unlisted = dict.fromkeys(range(0x50100000, 0x50100100, 4), 0)  # the start of USB's RAM
    lit = False

    def describe(self, board):
        self.psram_commands, self.psram_bytes = [], 0
        return read_table(RP2350, UART0=33)

    def pll_hz(self, pll):
        assert self[f"{pll}.CS.LOCK"] and not self[f"{pll}.PWR.POSTDIVPD"]
        vco = 12 * MHZ // self[f"{pll}.CS.REFDIV"] * self[f"{pll}.FBDIV_INT.BITS"]
        assert 750 * MHZ <= vco <= 1600 * MHZ
        return vco // self[f"{pll}.PRIM.POSTDIV1"] // self[f"{pll}.PRIM.POSTDIV2"]

    @property
    def usb_hz(self):
        if not self["CLOCKS.CLK_USB_CTRL.ENABLE"] or self["CLOCKS.CLK_USB_CTRL.AUXSRC"]:
            return 0
        return self.pll_hz("PLL_USB") // self["CLOCKS.CLK_USB_DIV.INT"]

    @property
    def core_hz(self):
        assert self["CLOCKS.CLK_REF_SELECTED.BITS"] == 4 and self["XOSC.STATUS.STABLE"]
        assert self["CLOCKS.CLK_REF_DIV.INT"] == self["CLOCKS.CLK_SYS_DIV.INT"] == 1
        if self["CLOCKS.CLK_SYS_SELECTED.BITS"] == 1:
            return 12 * MHZ
        assert self["CLOCKS.CLK_SYS_CTRL.AUXSRC"] == 0
        return self.pll_hz("PLL_SYS")

    def on_write(self, name, value):
        if name == "UART0.UARTDR":
            return self.send(value)
        held = self.description.registers["RESETS.RESET"].fields
        block = name.partition(".")[0]
        assert block not in held or self[f"RESETS.RESET_DONE.{block}"], f"{block} is in reset"
        for block in held:
            clocked = block != "UART0" or self["CLOCKS.CLK_PERI_CTRL.ENABLE"]
            self[f"RESETS.RESET_DONE.{block}"] = clocked and not self[f"RESETS.RESET.{block}"]
        self["XOSC.STATUS.STABLE"] = (self["XOSC.CTRL.ENABLE"], self["XOSC.CTRL.FREQ_RANGE"]) == (
            0xFAB,
            0xAA0,
        )
        for pll in ("PLL_SYS", "PLL_USB"):
            self[f"{pll}.CS.LOCK"] = not (self[f"{pll}.PWR.PD"] or self[f"{pll}.PWR.VCOPD"])
        if name.startswith("SIO.GPIO_OUT"):
            assert value == self["SIO.GPIO_OE_SET.BITS"] == 1 << 25
            assert (self["IO_BANK0.GPIO25_CTRL.FUNCSEL"], self["PADS_BANK0.GPIO25.ISO"]) == (5, 0)
            self.lit = name.endswith("SET")
        if name == "USB.SIE_CTRL" and self["USB.SIE_CTRL.PULLUP_EN"]:
            self.check_usb()
        if name.startswith("QMI.DIRECT"):
            self.exchange_with_psram(name)
        for clock in ("REF", "SYS"):
            self[f"CLOCKS.CLK_{clock}_SELECTED.BITS"] = 1 << self[f"CLOCKS.CLK_{clock}_CTRL.SRC"]
        if self.fast_flash:
            self.check_flash_pads()
        if name == "UART0.UARTLCR_H":
            self.divisor = (
                self["UART0.UARTIBRD.BAUD_DIVINT"] + self["UART0.UARTFBRD.BAUD_DIVFRAC"] / 64
            )
        return None

    def on_read(self, name):
        if name == "UART0.UARTFR":
            self["UART0.UARTFR.RXFE"] = not self.fifo
        if name == "UART0.UARTDR":
            self["UART0.UARTDR.DATA"] = self.fifo.popleft()
            self["UART0.UARTDR.OE"] = self.overrun and not self.fifo
            self.overrun &= bool(self.fifo)

    def check_usb(self):
        assert self.usb_hz == 48 * MHZ < self.core_hz, "USB has no 48 MHz clock"
        fields = ("MAIN_CTRL.CONTROLLER_EN", "USB_MUXING.TO_PHY", "USB_PWR.VBUS_DETECT")
        assert all(self[f"USB.{field}"] for field in fields)
        assert not (self["USB.MAIN_CTRL.PHY_ISO"] or self["USB.SIE_CTRL.PULLDOWN_EN"])

    def exchange_with_psram(self, name):
        running = self.engine.reg_read(arm.UC_ARM_REG_PC)
        assert running >= 0x20000000, "flash cannot be read in direct mode"
        if not self["QMI.DIRECT_CSR.ASSERT_CS1N"]:
            self.psram_bytes = 0
        elif name == "QMI.DIRECT_TX":
            assert (self["IO_BANK0.GPIO47_CTRL.FUNCSEL"], self["PADS_BANK0.GPIO47.ISO"]) == (9, 0)
            if not self.psram_bytes:
                width = ("single", "dual", "quad")[self["QMI.DIRECT_TX.IWIDTH"]]
                self.psram_commands.append((width, self["QMI.DIRECT_TX.DATA"]))
            self.psram_bytes += 1
            identity = {5: 0x0D, 6: 0x5D} if self.psram_commands[-1][1] == 0x9F else {}
            self["QMI.DIRECT_RX.DATA"] = identity.get(self.psram_bytes, 0)

    def check_flash_pads(self):
        """As the SDK's boot2_w25q080.S has them at half the clock."""
        clock = [self[f"PADS_QSPI.SCLK.{field}"] for field in ("DRIVE", "SLEWFAST", "OD", "ISO")]
        assert clock == [2, 1, 0, 0], "the flash's clock pad is too slow"
        for line in range(4):
            data = [self[f"PADS_QSPI.SD{line}.{field}"] for field in ("SCHMITT", "IE", "OD", "ISO")]
            assert data == [0, 1, 0, 0], f"the flash's data pad {line} is too slow"
        assert self["QMI.M0_TIMING.RXDELAY"] == 2

    def check_uart(self):
        for pin in (0, 1):
            assert self[f"IO_BANK0.GPIO{pin}_CTRL.FUNCSEL"] == 2, f"pin {pin} is not the UART's"
            assert [self[f"PADS_BANK0.GPIO{pin}.{bit}"] for bit in ("IE", "OD", "ISO")] == [1, 0, 0]
        assert all(self[f"UART0.UARTCR.{bit}"] for bit in ("UARTEN", "TXE", "RXE"))
        assert self["UART0.UARTIMSC.RXIM"] and self["UART0.UARTIMSC.RTIM"]
        assert (self["UART0.UARTLCR_H.WLEN"], self["CLOCKS.CLK_PERI_CTRL.AUXSRC"]) == (3, 4)
        self.check_baud(12 * MHZ / 16 / self.divisor)

    @property
    def fast_flash(self):
        return self["QMI.M0_TIMING.CLKDIV"] == 2


MODELS = {
    "nucleo-f446re": Stm32F4,
    "stm32f4-disco": Stm32F4,
    "nrf52840-dk": Nrf52840,
    "nucleo-h743zi": Stm32H7,
    "pico2": Rp2350,
    "pico-plus-2": Rp2350,
}
