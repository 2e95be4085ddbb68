/* SPDX-License-Identifier: MIT */
/* A full-speed CDC ACM device: control on endpoint 0, data on endpoint 2, and the notifications
 * that hosts expect on endpoint 1, of which it never sends any.
 *
 * The interrupt serves only control transfers. A received packet stays in the controller until the
 * program has read it all, so the host waits and nothing is lost.
 */
#include "rp2_usb.h"

#define DPRAM 0x50100000u
#define SETUP(word) REGISTER(DPRAM + 4u * (word))
#define ENDPOINT_CONTROL(pipe) REGISTER(DPRAM + 4u * (pipe))
#define BUFFER_CONTROL(pipe) REGISTER(DPRAM + 0x80u + 4u * (pipe))
#define BUFFER_OFFSET(pipe) ((pipe) < 2u ? 0x100u : 0x100u + 0x40u * (pipe))
#define BUFFER(pipe) ((volatile uint8_t *)(uintptr_t)(DPRAM + BUFFER_OFFSET(pipe)))
#define USB(offset) REGISTER(0x50110000u + (offset))
#define ADDRESS USB(0x00u)
#define MAIN_CONTROL USB(0x40u)
#define FRAME_NUMBER USB(0x48u)
#define SIE_CONTROL USB(0x4Cu)
#define SIE_STATUS USB(0x50u)
#define BUFFER_STATUS USB(0x58u)
#define STALL_ARM USB(0x68u)
#define MUXING USB(0x74u)
#define POWER USB(0x78u)
#define INTERRUPTS_ENABLED USB(0x90u)
#define INTERRUPTS USB(0x98u)

/* A pipe is twice an endpoint's number, plus one if it leads from the host. */
enum { CONTROL_IN, CONTROL_OUT, NOTICES_IN, DATA_IN = 4, DATA_OUT, N_PIPES };

#define PACKET 64u
#define FULL 0x8000u
#define DATA1 0x2000u
#define STALL 0x0800u
#define AVAILABLE 0x0400u
#define LENGTH 0x03FFu
#define ENDPOINT_ENABLED (1u << 31)
#define ENDPOINT_INTERRUPTS (1u << 29)
#define ENDPOINT_BULK (2u << 26)
#define ENDPOINT_NOTIFIES (3u << 26)
#define MAIN_ENABLED 1u /* which also ends the RP2350's isolation of the PHY */
#define MUXING_TO_PHY 0x9u
#define POWER_IS_PRESENT 0xCu
#define SIE_INTERRUPT_FOR_CONTROL (1u << 29)
#define SIE_PULL_UP (1u << 16)
#define STATUS_SETUP (1u << 17)
#define STATUS_BUS_RESET (1u << 19)
#define ON_BUFFER (1u << 4)
#define ON_BUS_RESET (1u << 12)
#define ON_SETUP (1u << 16)
#define ON_FRAME (1u << 17)

/* The kind of a request, 0 for standard or 1 for the class, over its number. */
enum {
    GET_STATUS = 0x000,
    CLEAR_FEATURE = 0x001,
    SET_ADDRESS = 0x005,
    GET_DESCRIPTOR = 0x006,
    GET_CONFIGURATION = 0x008,
    SET_CONFIGURATION = 0x009,
    GET_INTERFACE = 0x00A,
    SET_LINE_CODING = 0x120,
    GET_LINE_CODING = 0x121,
    SET_LINE_STATE = 0x122
};

#define BAUD_FOR_BOOT_LOADER 1200u /* as with the Pico SDK and Arduino */
#define WRITE_WAITS 32u            /* of a few milliseconds each */
#define TWO_BYTES(value) (uint8_t)((value) & 0xFFu), (uint8_t)((value) >> 8)

static const uint8_t device_descriptor[] = {18, 1, TWO_BYTES(0x0200u), 2, 0, 0, PACKET,
    TWO_BYTES(USB_VENDOR), TWO_BYTES(USB_PRODUCT), TWO_BYTES(0x0100u), 0, 1, 0, 1};
static const uint8_t configuration_descriptor[] = {
    9, 2, TWO_BYTES(67u), 2, 1, 0, 0x80, 125,   /* two interfaces, and 250 mA from the bus */
    9, 4, 0, 0, 1, 2, 2, 0, 0,                  /* control: ACM, with no AT commands */
    5, 0x24, 0, TWO_BYTES(0x0120u),             /* CDC 1.2 */
    5, 0x24, 1, 0, 1,                           /* it manages no calls */
    4, 0x24, 2, 2,                              /* it takes the line's coding and state */
    5, 0x24, 6, 0, 1,                           /* interface 0 controls interface 1 */
    7, 5, 0x81, 3, TWO_BYTES(8u), 255,
    9, 4, 1, 0, 2, 10, 0, 0, 0,                 /* data */
    7, 5, 0x02, 2, TWO_BYTES(PACKET), 0,
    7, 5, 0x82, 2, TWO_BYTES(PACKET), 0};
static const uint8_t languages[] = {4, 3, TWO_BYTES(0x0409u)};
static const uint8_t product[] = {16, 3, 'e', 0, 'd', 0, 'g', 0, 'e', 0, 'l', 0, 'l', 0, 'm', 0};
static const uint8_t zeros[2] = {0, 0};

static uint8_t line_coding[7] = {TWO_BYTES(115200u & 0xFFFFu), TWO_BYTES(115200u >> 16), 0, 0, 8};
static uint16_t next_id[N_PIPES];
static const uint8_t *unsent;
static uint32_t n_unsent, current_request, new_address, n_taken;
static volatile uint8_t configured, is_open, has_packet, is_unread;

static uint32_t mask_interrupts(void)
{
    uint32_t before;
    __asm__ volatile("mrs %0, primask\n cpsid i" : "=r"(before) : : "memory");
    return before;
}

static void restore_interrupts(uint32_t before)
{
    __asm__ volatile("msr primask, %0" : : "r"(before) : "memory");
}

/* The controller's clock is slower, so it must see the other bits before AVAILABLE. */
static void offer(uint32_t pipe, uint32_t flags)
{
    flags |= next_id[pipe];
    next_id[pipe] ^= DATA1;
    BUFFER_CONTROL(pipe) = flags;
    for (uint32_t pause = 0; pause < 12u; pause++) {
        __asm__ volatile("nop");
    }
    BUFFER_CONTROL(pipe) = flags | AVAILABLE;
}

static void send_packet(uint32_t pipe, const uint8_t *bytes, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        BUFFER(pipe)[i] = bytes[i];
    }
    offer(pipe, FULL | count);
}

/* No reply is a whole number of packets unless the host asked for just that, so none needs an
 * empty one after it. */
static void send_next_of_reply(void)
{
    const uint32_t count = n_unsent < PACKET ? n_unsent : PACKET;
    send_packet(CONTROL_IN, unsent, count);
    unsent += count;
    n_unsent -= count;
}

/* The host ends a reply with an empty packet, perhaps before it has read it all. */
static void reply(const uint8_t *bytes, uint32_t count, uint32_t most)
{
    unsent = bytes;
    n_unsent = count < most ? count : most;
    send_next_of_reply();
    if (most) {
        offer(CONTROL_OUT, 0u);
    }
}

static void acknowledge(void)
{
    reply(zeros, 0u, 0u);
}

static void restart_pipe(uint32_t pipe)
{
    BUFFER_CONTROL(pipe) = 0u;
    next_id[pipe] = 0u;
    if (pipe == DATA_OUT) {
        has_packet = 0u;
        if (configured) {
            offer(DATA_OUT, PACKET);
        }
    }
}

static void configure(uint32_t value)
{
    configured = value != 0u;
    is_open = 0u;
    for (uint32_t pipe = NOTICES_IN; pipe < N_PIPES; pipe++) {
        restart_pipe(pipe);
    }
}

/* Returns zero for a request that the device does not know. */
static int serve_request(uint32_t value, uint32_t index, uint32_t length)
{
    switch (current_request) {
    case GET_DESCRIPTOR:
        if (value == 0x100u) {
            reply(device_descriptor, sizeof device_descriptor, length);
        } else if (value == 0x200u) {
            reply(configuration_descriptor, sizeof configuration_descriptor, length);
        } else if (value == 0x300u || value == 0x301u) {
            const uint8_t *text = value == 0x300u ? languages : product;
            reply(text, text[0], length);
        } else {
            return 0;
        }
        return 1;
    case GET_STATUS:
    case GET_INTERFACE:
        reply(zeros, sizeof zeros, length);
        return 1;
    case GET_CONFIGURATION:
        reply(configured ? &configuration_descriptor[5] : zeros, 1u, length);
        return 1;
    case GET_LINE_CODING:
        reply(line_coding, sizeof line_coding, length);
        return 1;
    case SET_LINE_CODING:
        offer(CONTROL_OUT, PACKET);
        return 1;
    case SET_ADDRESS:
        new_address = value & 0x7Fu;
        break;
    case SET_CONFIGURATION:
        configure(value);
        break;
    case CLEAR_FEATURE: /* of an endpoint's halt, which starts its packet ids again */
        if (index == 0x02u || index == 0x82u) {
            restart_pipe(index == 0x02u ? DATA_OUT : DATA_IN);
        }
        break;
    case SET_LINE_STATE:
        is_open = value & 1u;
        break;
    default:
        return 0;
    }
    acknowledge();
    return 1;
}

static void on_setup(void)
{
    /* rp2040js enters a handler with an odd PC, which spoils a jump table. A pointer mends it. */
    int (*const volatile serve)(uint32_t, uint32_t, uint32_t) = serve_request;
    const uint32_t first = SETUP(0), second = SETUP(1);
    current_request = (first >> 5 & 3u) << 8 | (first >> 8 & 0xFFu);
    n_unsent = 0u;
    BUFFER_CONTROL(CONTROL_IN) = BUFFER_CONTROL(CONTROL_OUT) = 0u;
    next_id[CONTROL_IN] = next_id[CONTROL_OUT] = DATA1;
    if (!serve(first >> 16, second & 0xFFFFu, second >> 16)) {
        STALL_ARM = 3u;
        BUFFER_CONTROL(CONTROL_IN) = BUFFER_CONTROL(CONTROL_OUT) = STALL;
    }
}

/* Through the boot ROM's table of functions. */
static void enter_boot_loader(void)
{
    volatile uintptr_t rom = 0u; /* a compiler takes addresses this low for null */
    const uint16_t *pointers = (const uint16_t *)(rom + 0x14u);
    typedef uintptr_t rom_function(uint32_t, uint32_t, uint32_t, uint32_t);
#if __ARM_ARCH == 6
    const uintptr_t found =
        ((rom_function *)(uintptr_t)pointers[2])(pointers[0], 'U' | 'B' << 8, 0, 0);
    (void)((rom_function *)found)(0, 0, 0, 0);
#else /* a secure Arm function; then: to BOOTSEL, without returning, in 10 ms */
    const uintptr_t found = ((rom_function *)(uintptr_t)pointers[1])('R' | 'B' << 8, 4, 0, 0);
    (void)((rom_function *)found)(0x102, 10, 0, 0);
#endif
}

static void on_control_sent(void)
{
    const uint32_t baud =
        line_coding[0] | (uint32_t)line_coding[1] << 8 | (uint32_t)line_coding[2] << 16;
    if (n_unsent) {
        send_next_of_reply();
    } else if (current_request == SET_ADDRESS) {
        ADDRESS = new_address;
    } else if (current_request == SET_LINE_CODING && baud == BAUD_FOR_BOOT_LOADER) {
        enter_boot_loader();
    }
}

#if __ARM_ARCH == 6
/* Erratum RP2040-E15: a bulk packet that is offered in a frame's last 200 us can hang the
 * controller. */
#define MICROSECONDS REGISTER(0x40054028u)
#define FRAME_INTERRUPT ON_FRAME
static volatile uint32_t frame_began;

static void on_frame(void)
{
    frame_began = MICROSECONDS;
    (void)FRAME_NUMBER; /* which clears the interrupt */
}

static int is_late_in_frame(void)
{
    return MICROSECONDS - frame_began - 750u < 250u; /* 50 us early, for the copy */
}
#else
#define FRAME_INTERRUPT 0u
#define on_frame() (void)0
#define is_late_in_frame() 0
#endif

void usb_interrupt(void)
{
    const uint32_t events = INTERRUPTS;
    if (events & FRAME_INTERRUPT) {
        on_frame();
    }
    if (events & ON_BUFFER) { /* before a setup packet, which may already follow it */
        const uint32_t done = BUFFER_STATUS;
        BUFFER_STATUS = done;
        if (done & 1u << CONTROL_IN) {
            on_control_sent();
        }
        if ((done & 1u << CONTROL_OUT) && current_request == SET_LINE_CODING) {
            for (uint32_t i = 0; i < sizeof line_coding; i++) {
                line_coding[i] = BUFFER(CONTROL_OUT)[i];
            }
            acknowledge();
        }
        if (done & 1u << DATA_OUT) {
            n_taken = 0u;
            has_packet = 1u;
        }
    }
    if (events & ON_BUS_RESET) {
        ADDRESS = 0u;
        configure(0u);
        SIE_STATUS = STATUS_BUS_RESET;
    }
    if (events & ON_SETUP) {
        SIE_STATUS = STATUS_SETUP;
        on_setup();
    }
}

void usb_start(void)
{
    for (uint32_t word = 0; word < 0x100u / 4u; word++) {
        REGISTER(DPRAM + 4u * word) = 0u;
    }
    ENDPOINT_CONTROL(NOTICES_IN) = ENDPOINT_ENABLED | ENDPOINT_NOTIFIES | BUFFER_OFFSET(NOTICES_IN);
    ENDPOINT_CONTROL(DATA_IN) = ENDPOINT_ENABLED | ENDPOINT_BULK | BUFFER_OFFSET(DATA_IN);
    ENDPOINT_CONTROL(DATA_OUT) =
        ENDPOINT_ENABLED | ENDPOINT_BULK | ENDPOINT_INTERRUPTS | BUFFER_OFFSET(DATA_OUT);
    MUXING = MUXING_TO_PHY;
    POWER = POWER_IS_PRESENT;
    MAIN_CONTROL = MAIN_ENABLED;
    SIE_CONTROL = SIE_INTERRUPT_FOR_CONTROL;
    INTERRUPTS_ENABLED = ON_BUFFER | ON_BUS_RESET | ON_SETUP | FRAME_INTERRUPT;
    SIE_CONTROL = SIE_INTERRUPT_FOR_CONTROL | SIE_PULL_UP;
}

int usb_is_open(void)
{
    return is_open;
}

int usb_has_input(void)
{
    return has_packet;
}

int usb_read(void)
{
    const uint32_t before = mask_interrupts();
    int byte = -1;
    if (has_packet) {
        const uint32_t count = BUFFER_CONTROL(DATA_OUT) & LENGTH;
        byte = n_taken < count ? BUFFER(DATA_OUT)[n_taken] : -1;
        if (++n_taken >= count) {
            has_packet = is_unread = 0u;
            offer(DATA_OUT, PACKET);
        }
    }
    restore_interrupts(before);
    return byte;
}

/* A packet is never full, since a host would then wait for more before it passed the bytes on. */
void usb_write(const uint8_t *bytes, size_t count)
{
    while (count && configured) {
        const uint32_t size = count < PACKET - 1u ? (uint32_t)count : PACKET - 1u;
        for (uint32_t waits = 0; BUFFER_CONTROL(DATA_IN) & AVAILABLE; waits++) {
            if (is_unread || waits == WRITE_WAITS) {
                is_unread = 1u;
                return;
            }
            (void)cortex_m_wait(&BUFFER_CONTROL(DATA_IN), AVAILABLE, 0u);
        }
        is_unread = 0u;
        while (is_late_in_frame()) {
        }
        const uint32_t before = mask_interrupts();
        send_packet(DATA_IN, bytes, size);
        restore_interrupts(before);
        bytes += size;
        count -= size;
    }
}
