#include "common/size.h"

#include <math.h>
#include <stdio.h>

ls_size_text ls_size_format(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; fabs(bytes) >= 1024 && unit + 1 < LS_COUNT(units); unit++)
        bytes /= 1024;
    ls_size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit >= 3 ? 2 : unit > 0, bytes, units[unit]);
    return size;
}
