/* SPDX-License-Identifier: MIT */
/* Links weights.bin into the image as frozen_weights.
 *
 * Compile it with -fno-lto. Under link-time optimisation, an archive would not list the symbol,
 * and the assembler would look for the file only when linking.
 *
 * Dependency files do not see an .incbin, so this file changes with the weights: 2df1a9f16b9e0cb0ab1521524e5dbda0
 */
#include "frozen.h"

/* The assembler looks for the file in its working folder, and in the folders given with -I. */
#ifndef FROZEN_WEIGHTS_FILE
#define FROZEN_WEIGHTS_FILE "weights.bin"
#endif
#ifndef FROZEN_WEIGHTS_SECTION
#define FROZEN_WEIGHTS_SECTION ".rodata.frozen_weights"
#endif

#if defined(__APPLE__)
#define ENTER ".const_data\n"
#define SYMBOL "_frozen_weights"
#define LEAVE ".text\n"
#elif defined(_WIN32)
#define ENTER ".section .rdata,\"dr\"\n"
#define SYMBOL "frozen_weights"
#define LEAVE ".text\n"
#else
#define ENTER ".pushsection " FROZEN_WEIGHTS_SECTION ",\"a\",%progbits\n"
#define SYMBOL "frozen_weights"
#define LEAVE ".type " SYMBOL ",%object\n.size " SYMBOL ",201552\n.popsection\n"
#endif

__asm__(ENTER ".balign 16\n"
              ".globl " SYMBOL "\n" SYMBOL ":\n"
              ".incbin \"" FROZEN_WEIGHTS_FILE "\"\n" LEAVE);
