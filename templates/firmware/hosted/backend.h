/* SPDX-License-Identifier: MIT */
/* The runner's choice between the GPU and the CPU kernels. */
#ifndef EDGELLM_BACKEND_H
#define EDGELLM_BACKEND_H

/* Moves the served model to the GPU if it can, and says what it did in the log and to HELLO.
 * If it cannot, and `required` is set, the runner ends. Returns nonzero if the GPU is in use. */
int backend_start(int required);

/* Ends the runner if the GPU has failed, so that a supervisor may start it again. */
void backend_check(void);

#endif
