/* SPDX-License-Identifier: MIT */
/* An STM32F405, F407 or F446, with USART2 on PA2 (TX) and PA3 (RX).
 *
 * The PLL runs from the internal oscillator, so nothing depends on a crystal or a solder bridge.
 */
#include "cortex_m.h"
#include "stm32_gpio.h"

#define RCC_CR REGISTER(0x40023800u)
#define RCC_PLLCFGR REGISTER(0x40023804u)
#define RCC_CFGR REGISTER(0x40023808u)
#define RCC_AHB1ENR REGISTER(0x40023830u)
#define RCC_APB1ENR REGISTER(0x40023840u)
#define FLASH_ACR REGISTER(0x40023C00u)
#define PWR_CR REGISTER(0x40007000u)
#define PWR_CSR REGISTER(0x40007004u)
#define USART_SR REGISTER(0x40004400u)
#define USART_DR REGISTER(0x40004404u)
#define USART_BRR REGISTER(0x40004408u)
#define USART_CR1 REGISTER(0x4000440Cu)
#define GPIOA 0x40020000u

#define CR_PLLON (1u << 24)
#define CR_PLLRDY (1u << 25)
#define PLLCFGR_FIELDS 0x0F437FFFu
#define CFGR_SW_PLL 2u
#define CFGR_SWS (3u << 2)
#define CFGR_SWS_PLL (2u << 2)
#define CFGR_APB1_BY_4_APB2_BY_2 (5u << 10 | 4u << 13)
#define AHB1ENR_GPIOA (1u << 0)
#define APB1ENR_USART2 (1u << 17)
#define APB1ENR_PWR (1u << 28)
#define ACR_LATENCY 7u
#define ACR_PREFETCH_AND_CACHES (7u << 8)
#define OVER_DRIVE (1u << 16) /* these two are requests in PWR_CR, and answers in PWR_CSR */
#define OVER_DRIVE_SWITCH (1u << 17)
#define SR_ORE (1u << 3)
#define SR_RXNE (1u << 5)
#define SR_TXE (1u << 7)
#define CR1_UE_RXNEIE_TE_RE (1u << 13 | 1u << 5 | 1u << 3 | 1u << 2)

#define HSI_HZ 16000000u
#define WAIT_STATES ((BOARD_CLOCK_HZ - 1u) / 30000000u) /* at 2.7 V and above */
/* M = 8 gives the PLL 2 MHz, N multiplies that, and P = 2. Q = 8 keeps its output below 48 MHz. */
#define PLL_SETTINGS (8u | BOARD_CLOCK_HZ / 1000000u << 6 | 8u << 24)

#if BOARD_CLOCK_HZ % 1000000u != 0 || BOARD_CLOCK_HZ < 96000000u || BOARD_CLOCK_HZ > 180000000u
#error "clock_hz must be a whole number of MHz from 96 to 180"
#endif

static int request_power(uint32_t bit)
{
    PWR_CR |= bit;
    return cortex_m_wait(&PWR_CSR, bit, bit);
}

/* The regulator leaves reset at its highest scale. On failure the core stays on the HSI. */
static int start_pll(void)
{
    RCC_PLLCFGR = (RCC_PLLCFGR & ~PLLCFGR_FIELDS) | PLL_SETTINGS;
    RCC_CR |= CR_PLLON;
    if (!cortex_m_wait(&RCC_CR, CR_PLLRDY, CR_PLLRDY)) {
        return 0;
    }
    if (BOARD_CLOCK_HZ > 168000000u
        && !(request_power(OVER_DRIVE) && request_power(OVER_DRIVE_SWITCH))) {
        return 0;
    }
    FLASH_ACR = ACR_PREFETCH_AND_CACHES | WAIT_STATES;
    if (!cortex_m_wait(&FLASH_ACR, ACR_LATENCY, WAIT_STATES)) {
        return 0;
    }
    RCC_CFGR = CFGR_APB1_BY_4_APB2_BY_2;
    RCC_CFGR = CFGR_APB1_BY_4_APB2_BY_2 | CFGR_SW_PLL;
    if (!cortex_m_wait(&RCC_CFGR, CFGR_SWS, CFGR_SWS_PLL)) {
        RCC_CFGR = 0u;
        return 0;
    }
    return 1;
}

void port_init(void)
{
    int fast;
    RCC_APB1ENR |= APB1ENR_PWR;
    (void)RCC_APB1ENR; /* a block ignores the bus for two cycles after its clock starts */
    FLASH_ACR |= ACR_PREFETCH_AND_CACHES;
    fast = !SAFE_CLOCK && start_pll();

    /* Only now, because no peripheral may have a clock during the switch to over-drive. */
    RCC_AHB1ENR |= AHB1ENR_GPIOA;
    RCC_APB1ENR |= APB1ENR_USART2;
    (void)RCC_APB1ENR;
    stm32_usart_pin(GPIOA, 2u);
    stm32_usart_pin(GPIOA, 3u);
    USART_BRR = fast ? UART_DIVISOR_AT(BOARD_CLOCK_HZ / 4u) : UART_DIVISOR_AT(HSI_HZ);
    USART_CR1 = CR1_UE_RXNEIE_TE_RE;
    cortex_m_start(fast ? BOARD_CLOCK_HZ : HSI_HZ);
}

void uart_interrupt(void)
{
    /* Reading SR and then DR also clears an overrun, which would otherwise interrupt for ever. */
    const uint32_t status = USART_SR;
    if ((status & (SR_RXNE | SR_ORE)) != 0u) {
        const uint32_t byte = USART_DR;
        if ((status & SR_RXNE) != 0u) {
            uart_received(byte);
        }
    }
    if ((status & SR_ORE) != 0u) {
        uart_lost();
    }
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while ((USART_SR & SR_TXE) == 0u) {
        }
        USART_DR = bytes[i];
    }
}
