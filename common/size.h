/* common/size.h: counts of bytes, for messages. */
#pragma once
#include "common/base.h"

#define LS_MIB ((size_t)1 << 20)

/* As in "14.96 GiB". Use .text within the expression that makes it. */
typedef struct ls_size_text {
    char text[24];
} ls_size_text;

ls_size_text ls_size_format(double bytes);
