/* SPDX-License-Identifier: MIT */
/* Brackets code whose size matters more than its speed. clang at -O2 would otherwise double it. */
#ifndef EL_COMPACT_H
#define EL_COMPACT_H

#ifdef __clang__
#define EL_BEGIN_COMPACT                                                                           \
    _Pragma("clang attribute push(__attribute__((minsize)), apply_to = function)")
#define EL_END_COMPACT _Pragma("clang attribute pop")
#else
#define EL_BEGIN_COMPACT
#define EL_END_COMPACT
#endif

#endif
