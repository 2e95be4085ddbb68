/* SPDX-License-Identifier: MIT */
#ifndef EL_DSP_H
#define EL_DSP_H

#include "el_thumb2.h"

#ifndef __ARM_FEATURE_DSP
#error "These kernels need the DSP extension of a Cortex-M4 or later. Export for your board."
#endif

#endif
