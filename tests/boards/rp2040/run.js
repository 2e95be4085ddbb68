// Boots a UF2 file in rp2040js, with UART0 or the USB serial port on standard input and output.
//     node run.js firmware.uf2 state.json FLASH_STATUS_2 [uart | usb]
// With the last argument a USB host is attached. It first makes the control requests that are in
// requests.json, beside the state, and saves the replies. The LED's changes go to led.txt.
// rp2040js accepts firmware that set nothing up, so the first byte sent also saves the chip's state.
import { appendFileSync, existsSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { dirname, join } from "node:path";
import { Simulator, USBCDC } from "rp2040js";

const FLASH = 0x10000000;
const BOOT_STAGE_IN_RAM = 0x20041f00;
const SSI_DATA = 0x60;
const RESTARTED = 42;
const [CONTROL_IN, STALL, LONGEST_WAIT_NS] = [0x80, 0x800, 5e7];

const [image, statePath, flashStatus, line] = process.argv.slice(2);
const beside = (name) => join(dirname(statePath), name);
const { rp2040: chip, clock } = new Simulator();
const uart = chip.uart[0];
const complaints = [];
const complain = (block, message) => complaints.push(`${block}: ${message}`);
chip.logger = { debug() {}, info() {}, warn: complain, error: complain };

if (existsSync(beside("rom.bin"))) {
  chip.loadBootrom(new Uint32Array(new Uint8Array(readFileSync(beside("rom.bin"))).buffer));
  chip.findPeripheral(0x40058000).onWatchdogTrigger = () => process.exit(RESTARTED);
}
const file = readFileSync(image);
for (let block = 0; block < file.length; block += 512) {
  const [address, size] = [file.readUInt32LE(block + 12), file.readUInt32LE(block + 16)];
  chip.flash.set(file.subarray(block + 32, block + 32 + size), address - FLASH);
}

// rp2040js has no flash chip behind its SSI, so this records the commands and gives the status.
const ssi = chip.findPeripheral(0x18000000);
const [read, write] = [ssi.readUint32.bind(ssi), ssi.writeUint32.bind(ssi)];
const flashCommands = [];
ssi.readUint32 = (offset) => (offset === SSI_DATA ? Number(flashStatus) : read(offset));
ssi.writeUint32 = (offset, value) =>
  offset === SSI_DATA ? flashCommands.push(value) : write(offset, value);

let saved = false;
function send(byte) {
  if (!saved) {
    saved = true;
    const state = {
      core_hz: chip.clkSys,
      baud: uart.baudRate,
      uart: [uart.enabled, uart.txEnabled, uart.rxEnabled, uart.fifosEnabled, uart.wordLength],
      pin_functions: [chip.gpio[0].functionSelect, chip.gpio[1].functionSelect],
      flash_commands: flashCommands,
      ssi: [ssi.ssienr, ssi.baudr, ssi.crtlr0, ssi.spictlr0 >>> 0],
      complaints,
    };
    writeFileSync(statePath, JSON.stringify(state));
  }
  writeSync(1, Uint8Array.of(byte));
}

const host = line && new USBCDC(chip.usbCtrl);
if (line === "usb") {
  host.onSerialData = (bytes) => bytes.forEach(send);
} else {
  uart.onByte = send;
}
chip.gpio[25].addListener((level) =>
  appendFileSync(beside("led.txt"), level + (chip.core.IPSR ? " in a handler\n" : "")),
);

function runUntilAsleep() {
  for (;;) {
    if (!chip.core.waiting) {
      clock.tick((chip.core.executeInstruction() * 1e9) / chip.clkSys);
    } else if (host && clock.nanosToNextAlarm > 0 && clock.nanosToNextAlarm <= LONGEST_WAIT_NS) {
      clock.tick(clock.nanosToNextAlarm);
    } else {
      return;
    }
  }
}

// Each is a setup packet and any data that follows it. A stall gives null.
function control([setup, data]) {
  const usb = chip.usbCtrl;
  const { onEndpointRead, onEndpointWrite } = usb;
  const packets = [];
  usb.onEndpointWrite = (_, bytes) => packets.push([...bytes]);
  usb.onEndpointRead = (endpoint) => data && usb.endpointReadDone(endpoint, Uint8Array.from(data));
  usb.sendSetupPacket(Uint8Array.from(setup));
  runUntilAsleep();
  Object.assign(usb, { onEndpointRead, onEndpointWrite });
  return chip.usbDPRAMView.getUint32(CONTROL_IN, true) & STALL ? null : packets;
}

// As the ROM does, once it has checked the CRC.
chip.sram.set(chip.flash.subarray(0, 256), BOOT_STAGE_IN_RAM - 0x20000000);
chip.core.PC = BOOT_STAGE_IN_RAM;
runUntilAsleep();
if (existsSync(beside("requests.json"))) {
  const replies = JSON.parse(readFileSync(beside("requests.json"))).map(control);
  writeFileSync(beside("replies.json"), JSON.stringify(replies));
}
process.stdin.on("data", (bytes) => {
  const size = line === "usb" ? 256 : 1;
  for (let first = 0; first < bytes.length; first += size) {
    for (const byte of bytes.subarray(first, first + size)) {
      line === "usb" ? host.sendSerialByte(byte) : uart.feedByte(byte);
    }
    runUntilAsleep();
  }
});
