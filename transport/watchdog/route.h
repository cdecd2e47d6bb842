/* transport/watchdog/route.h: finds the address at which a rank reaches rank 0. Names are no use
 * for that: many a host's own name resolves to its loopback, or not at all. */
#pragma once
#include <netinet/in.h>

#include "common/status.h"

#define LS_ADDRESSES_MAX 32

typedef struct ls_addresses {
    int32_t count;
    struct in_addr items[LS_ADDRESSES_MAX];
} ls_addresses;

/* This host's, without the loopback. */
void ls_route_list(ls_addresses *out);

/* The first of another host's addresses that accepts a connection on the port. */
bool ls_route_choose(const ls_addresses *theirs, int port, double seconds, struct in_addr *out);

/* Whether the kernel has sent data on this TCP socket, and had no answer for `seconds`. */
bool ls_route_is_cut(int descriptor, double seconds);
