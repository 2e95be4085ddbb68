/* SPDX-License-Identifier: MIT */
/* An STM32H743 or H753 on its linear regulator, with USART3 on PD8 (TX) and PD9 (RX).
 *
 * The PLL runs from the internal oscillator, so nothing depends on a crystal or a solder bridge.
 */
#include "cortex_m.h"
#include "startup.h"
#include "stm32_gpio.h"

#define RCC_CR REGISTER(0x58024400u)
#define RCC_CFGR REGISTER(0x58024410u)
#define RCC_D1CFGR REGISTER(0x58024418u)
#define RCC_D2CFGR REGISTER(0x5802441Cu)
#define RCC_D3CFGR REGISTER(0x58024420u)
#define RCC_PLLCKSELR REGISTER(0x58024428u)
#define RCC_PLLCFGR REGISTER(0x5802442Cu)
#define RCC_PLL1DIVR REGISTER(0x58024430u)
#define RCC_AHB2ENR REGISTER(0x580244DCu)
#define RCC_AHB4ENR REGISTER(0x580244E0u)
#define RCC_APB1LENR REGISTER(0x580244E8u)
#define PWR_CSR1 REGISTER(0x58024804u)
#define PWR_CR3 REGISTER(0x5802480Cu)
#define PWR_D3CR REGISTER(0x58024818u)
#define FLASH_ACR REGISTER(0x52002000u)
#define DBGMCU_IDCODE REGISTER(0x5C001000u)
#define AXI_SRAM_ISSUING REGISTER(0x51008108u)
#define USART_CR1 REGISTER(0x40004800u)
#define USART_BRR REGISTER(0x4000480Cu)
#define USART_ISR REGISTER(0x4000481Cu)
#define USART_ICR REGISTER(0x40004820u)
#define USART_RDR REGISTER(0x40004824u)
#define USART_TDR REGISTER(0x40004828u)
#define GPIOD 0x58020C00u

#define CR_PLL1ON (1u << 24)
#define CR_PLL1RDY (1u << 25)
#define CFGR_SW_PLL1 3u
#define CFGR_SWS (7u << 3)
#define CFGR_SWS_PLL1 (3u << 3)
#define AHB_BY_2 8u
#define APB_BY_2 (4u << 4)
#define APB2_BY_2 (4u << 8)
#define PLLCFGR_P_ON_INPUT_4_TO_8_MHZ (1u << 16 | 2u << 2)
#define AHB2ENR_SRAM_1_TO_3 (7u << 29)
#define AHB4ENR_GPIOD (1u << 3)
#define APB1LENR_USART3 (1u << 18)
#define CR3_SUPPLY 7u
#define CR3_LDOEN 2u
#define VOLTAGE_READY (1u << 13) /* in both PWR_CSR1 and PWR_D3CR */
#define D3CR_SCALE_1 (3u << 14)
#define ACR_FOR_200_MHZ (2u << 4 | 2u) /* the programming delay, and two wait states */
#define CR1_FIFOEN (1u << 29)
#define CR1_RXFNEIE_TE_RE_UE (1u << 5 | 1u << 3 | 1u << 2 | 1u)
#define ISR_ORE (1u << 3) /* the same bit of USART_ICR clears it */
#define ISR_RXFNE (1u << 5)
#define ISR_TXFNF (1u << 7)

#define HSI_HZ 64000000u
#define FIRST_FIXED_REVISION 0x2000u
#define PLL_M 16u /* gives the PLL 4 MHz, which N multiplies and P halves */
#define PLL_N (BOARD_CLOCK_HZ / 2000000u)

/* Revision Y stops at 400 MHz. Revision V reaches 480 only at a scale that Y lacks. */
#if BOARD_CLOCK_HZ % 2000000u != 0 || BOARD_CLOCK_HZ < 96000000u || BOARD_CLOCK_HZ > 400000000u
#error "clock_hz must be an even number of MHz from 96 to 400"
#endif

static void divide_buses(int halved)
{
    RCC_D1CFGR = halved ? AHB_BY_2 | APB_BY_2 : 0u;
    RCC_D2CFGR = halved ? APB_BY_2 | APB2_BY_2 : 0u;
    RCC_D3CFGR = halved ? APB_BY_2 : 0u;
}

/* On failure the core stays on the HSI. */
static int start_pll(void)
{
    PWR_D3CR |= D3CR_SCALE_1;
    (void)PWR_D3CR;
    if (!cortex_m_wait(&PWR_D3CR, VOLTAGE_READY, VOLTAGE_READY)) {
        return 0;
    }
    RCC_PLLCKSELR = PLL_M << 4;
    RCC_PLLCFGR = PLLCFGR_P_ON_INPUT_4_TO_8_MHZ;
    RCC_PLL1DIVR = (PLL_N - 1u) | 1u << 9 | 1u << 16 | 1u << 24; /* each field is one less */
    RCC_CR |= CR_PLL1ON;
    if (!cortex_m_wait(&RCC_CR, CR_PLL1RDY, CR_PLL1RDY)) {
        return 0;
    }
    FLASH_ACR = ACR_FOR_200_MHZ; /* down from the seven wait states of reset */
    divide_buses(1);
    RCC_CFGR = CFGR_SW_PLL1;
    if (!cortex_m_wait(&RCC_CFGR, CFGR_SWS, CFGR_SWS_PLL1)) {
        RCC_CFGR = 0u;
        divide_buses(0);
        return 0;
    }
    return 1;
}

/* Until its supply has been confirmed, the chip is in what ST calls Run* mode, where RAM may not be
 * written and the regulator's scale may not change. */
void port_early_init(void)
{
    PWR_CR3 = (PWR_CR3 & ~CR3_SUPPLY) | CR3_LDOEN;
    (void)cortex_m_wait(&PWR_CSR1, VOLTAGE_READY, VOLTAGE_READY);
}

void port_init(void)
{
    const int powered = (PWR_CSR1 & VOLTAGE_READY) != 0u;
    int fast;
    if (DBGMCU_IDCODE >> 16 < FIRST_FIXED_REVISION) {
        AXI_SRAM_ISSUING = 1u; /* revision Y can corrupt reads of the AXI SRAM that overlap */
    }
    RCC_AHB2ENR |= AHB2ENR_SRAM_1_TO_3;
    RCC_AHB4ENR |= AHB4ENR_GPIOD;
    RCC_APB1LENR |= APB1LENR_USART3;
    (void)RCC_APB1LENR; /* a block ignores the bus for two cycles after its clock starts */
    fast = !SAFE_CLOCK && powered && start_pll();

    stm32_usart_pin(GPIOD, 8u);
    stm32_usart_pin(GPIOD, 9u);
    USART_BRR = fast ? UART_DIVISOR_AT(BOARD_CLOCK_HZ / 4u) : UART_DIVISOR_AT(HSI_HZ);
    USART_CR1 = CR1_FIFOEN; /* only while the USART is off */
    USART_CR1 = CR1_FIFOEN | CR1_RXFNEIE_TE_RE_UE;
    cortex_m_start(fast ? BOARD_CLOCK_HZ : HSI_HZ);
}

void uart_interrupt(void)
{
    if ((USART_ISR & ISR_ORE) != 0u) {
        USART_ICR = ISR_ORE; /* or it would interrupt for ever */
        uart_lost();
    }
    while ((USART_ISR & ISR_RXFNE) != 0u) {
        uart_received(USART_RDR);
    }
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while ((USART_ISR & ISR_TXFNF) == 0u) {
        }
        USART_TDR = bytes[i];
    }
}
