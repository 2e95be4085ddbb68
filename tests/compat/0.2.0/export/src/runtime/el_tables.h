/* SPDX-License-Identifier: MIT */
/* The model's tables, which the engine runs. The model's source defines them before it includes the
 * engine, so that the compiler sees their values. A header that is compiled alone sees these. */
#ifndef EL_TABLES_H
#define EL_TABLES_H

#include "el_head.h"

#ifndef EL_TABLES_DEFINED
extern const el_step el_steps[], el_score_steps[];
extern const el_head_params el_head;
extern const el_view el_scored_rows;
extern const el_copy el_prefix_rows[];
#endif

#endif
