/* SPDX-License-Identifier: MIT */
/* Whether this processor has the instructions that the kernels use, where it can be asked. */
#ifndef EL_PROCESSOR_H
#define EL_PROCESSOR_H

static inline int el_processor_is_able(void)
{
    return 1;
}

#endif
