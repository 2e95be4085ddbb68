/* SPDX-License-Identifier: MIT */
/* A kernel set may define EL_PLAIN_SOFTMAX here, with a function el_plain_softmax that does
 * el_score_keys and el_block_softmax at once: for int8 keys, from slot 0, with nothing between. */
