/* SPDX-License-Identifier: MIT */
/* The RP2040's second-stage loader: the first 256 bytes of flash, which the ROM copies to RAM.
 *
 * It makes the flash readable in place, and starts the image that follows it. If the flash has its
 * quad-enable bit set, as the Pico's has, reads are continuous and four bits wide at half the
 * core's clock. Any other flash gets plain reads at a quarter. Nothing is written to the flash.
 *
 * The ROM checks the CRC at the end. After an edit, `edgellm flash` prints the new one.
 */
    .syntax unified
    .cpu cortex-m0plus
    .thumb
    .section .boot, "ax", %progbits
    .balign 4

    .equ CTRLR0, 0x00
    .equ CTRLR1, 0x04
    .equ SSIENR, 0x08
    .equ BAUDR, 0x14
    .equ SR, 0x28
    .equ DR0, 0x60
    .equ RX_SAMPLE_DLY, 0xF0
    .equ SPI_CTRLR0, 0xF4
    .equ END, 0xFF

    .equ WORD_READS, 31 << 16 | 3 << 8 /* 32-bit frames, each after a command and an address */
    .equ QUAD, 2 << 21
    .equ WITH_COMMAND, 2 << 8
    .equ QUAD_ADDRESS, 8 << 2 | 4 << 11 /* 24 bits and a mode byte, then four idle clocks */
    .equ STAY_IN_READ_MODE, 0xA0

start:
    ldr r3, ssi
    ldr r2, pads
    movs r0, #0x21 /* the clock pin: 8 mA, fast edges */
    str r0, [r2, #4]
    movs r0, #0x50 /* the data pins: input on, 4 mA, no Schmitt trigger to delay them */
    str r0, [r2, #8]
    str r0, [r2, #12]
    str r0, [r2, #16]
    str r0, [r2, #20]

    adr r2, read_status_2
    bl run_script
    ldr r0, [r3, #DR0] /* what came in while the command went out */
    ldr r0, [r3, #DR0]
    adr r2, plain_reads
    cmp r0, #0xFF /* a flash without this register reads as all ones, or all zeros */
    beq.n 1f
    lsrs r0, r0, #2 /* the quad-enable bit is now the carry */
    bcc.n 1f
    adr r2, quad_reads
    bl run_script
1:  bl run_script

    ldr r0, vectors
    ldm r0, {r0, r1}
    msr msp, r0
    bx r1

/* Follows the script at r2, leaving r2 after it, and waits for any transfer to end. Each entry
 * is a register's offset in the low byte, under a 24-bit value. SPI_CTRLR0 needs all 32 bits,
 * so its value is the next word. */
run_script:
    ldm r2!, {r0}
    uxtb r1, r0
    lsrs r0, r0, #8
    cmp r1, #END
    beq.n 2f
    cmp r1, #SPI_CTRLR0
    bne.n 1f
    ldm r2!, {r0}
1:  str r0, [r3, r1]
    b.n run_script
2:  ldr r0, [r3, #SR]
    lsls r0, r0, #29 /* "transmit queue empty" is now the sign */
    bpl.n 2b
    lsls r0, r0, #2 /* and now "busy" is */
    bmi.n 2b
    bx lr

    .macro put register, value
    .if \register == SPI_CTRLR0
    .word \register, \value
    .else
    .word (\value) << 8 | \register
    .endif
    .endm

    .balign 4, 0
ssi: .word 0x18000000
pads: .word 0x40020000
vectors: .word 0x10000100

read_status_2:
    put SSIENR, 0
    put BAUDR, 4
    put RX_SAMPLE_DLY, 1
    put CTRLR1, 0
    put CTRLR0, (7 << 16) /* bytes, in both directions */
    put SSIENR, 1
    put DR0, 0x35
    put DR0, 0
    put END, 0

quad_reads: /* one read with its command, after which the flash expects addresses alone */
    put SSIENR, 0
    put BAUDR, 2
    put CTRLR0, (QUAD | WORD_READS)
    put SPI_CTRLR0, (WITH_COMMAND | QUAD_ADDRESS | 1)
    put SSIENR, 1
    put DR0, 0xEB
    put DR0, STAY_IN_READ_MODE
    put END, 0
    put SSIENR, 0
    put SPI_CTRLR0, (STAY_IN_READ_MODE << 24 | QUAD_ADDRESS | 2)
    put SSIENR, 1
    put END, 0

plain_reads:
    put SSIENR, 0
    put CTRLR0, WORD_READS
    put SPI_CTRLR0, (0x03 << 24 | WITH_COMMAND | 6 << 2)
    put SSIENR, 1
    put END, 0

    .org start + 252, 0
    .word 0xC94BC6EE
