/* SPDX-License-Identifier: MIT */
/* Whether this processor has the instructions that the kernels use. Only Linux is asked. */
#ifndef EL_PROCESSOR_H
#define EL_PROCESSOR_H

#if defined(__linux__)
#include <sys/auxv.h>

/* HWCAP_ASIMDDP, which older C libraries do not name. */
#define el_processor_is_able() ((int)(getauxval(AT_HWCAP) >> 20 & 1u))
#else
#define el_processor_is_able() 1
#endif

#endif
