/* SPDX-License-Identifier: MIT */
/* Links weights.bin into the image as model_weights.
 *
 * Compile it with -fno-lto. Under link-time optimisation, an archive would not list the symbol,
 * and the assembler would look for the file only when linking.
 *
 * Dependency files do not see an .incbin, so this file changes with the weights: 2a8d8d833a552b3e9683a4af3d1e62b2
 */
#include "model.h"

/* The assembler looks for the file in its working folder, and in the folders given with -I. */
#ifndef MODEL_WEIGHTS_FILE
#define MODEL_WEIGHTS_FILE "weights.bin"
#endif
#ifndef MODEL_WEIGHTS_SECTION
#define MODEL_WEIGHTS_SECTION ".rodata.model_weights"
#endif

#if defined(__APPLE__)
#define ENTER ".const_data\n"
#define SYMBOL "_model_weights"
#define LEAVE ".text\n"
#elif defined(_WIN32)
#define ENTER ".section .rdata,\"dr\"\n"
#define SYMBOL "model_weights"
#define LEAVE ".text\n"
#else
#define ENTER ".pushsection " MODEL_WEIGHTS_SECTION ",\"a\",%progbits\n"
#define SYMBOL "model_weights"
#define LEAVE ".type " SYMBOL ",%object\n.size " SYMBOL ",110576\n.popsection\n"
#endif

__asm__(ENTER ".balign 16\n"
              ".globl " SYMBOL "\n" SYMBOL ":\n"
              ".incbin \"" MODEL_WEIGHTS_FILE "\"\n" LEAVE);
