/* SPDX-License-Identifier: MIT */
/* The pins of an STM32, whose GPIO block is the same on the F4 and the H7. */
#ifndef EDGELLM_STM32_GPIO_H
#define EDGELLM_STM32_GPIO_H

#include "cortex_m.h"

#define GPIO_MODER 0x00u
#define GPIO_PUPDR 0x0Cu
#define GPIO_AFR 0x20u

static inline void stm32_set_field(uint32_t address, uint32_t shift, uint32_t mask, uint32_t value)
{
    REGISTER(address) = (REGISTER(address) & ~(mask << shift)) | value << shift;
}

/* Gives the pin to a USART (alternate function 7), pulled up so that an open wire reads as idle. */
static inline void stm32_usart_pin(uint32_t gpio, uint32_t pin)
{
    stm32_set_field(gpio + GPIO_AFR + 4u * (pin / 8u), 4u * (pin % 8u), 0xFu, 7u);
    stm32_set_field(gpio + GPIO_PUPDR, 2u * pin, 3u, 1u);
    stm32_set_field(gpio + GPIO_MODER, 2u * pin, 3u, 2u);
}

#endif
