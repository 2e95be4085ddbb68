/* SPDX-License-Identifier: MIT */
/* An export replaces this file with its model's settings. Without them, as in the CUDA code and in
 * tests of single kernels, each header has defaults that suit any model. */
#ifndef EL_CONFIG_H
#define EL_CONFIG_H

#include "edgellm.h"

#endif
