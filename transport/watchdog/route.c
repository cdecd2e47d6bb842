#include "transport/watchdog/route.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "common/clock.h"

void ls_route_list(ls_addresses *out)
{
    *out = (ls_addresses){0};
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *it = all; it && out->count < LS_ADDRESSES_MAX; it = it->ifa_next) {
        if (it->ifa_addr && it->ifa_addr->sa_family == AF_INET &&
            (it->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
            out->items[out->count++] = ((const struct sockaddr_in *)it->ifa_addr)->sin_addr;
    }
    freeifaddrs(all);
}

/* -1 if it failed at once. */
static int begin_connection(struct in_addr address, int port)
{
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = address};
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && connect(descriptor, (const struct sockaddr *)&to, sizeof to) != 0 &&
        errno != EINPROGRESS) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

bool ls_route_choose(const ls_addresses *theirs, int port, double seconds, struct in_addr *out)
{
    struct pollfd tries[LS_ADDRESSES_MAX];
    int open = 0;
    for (int i = 0; i < theirs->count; i++) {
        tries[i] = (struct pollfd){begin_connection(theirs->items[i], port), POLLOUT, 0};
        open += tries[i].fd >= 0;
    }

    bool found = false;
    for (double end = ls_clock_now() + seconds; !found && open > 0 && ls_clock_now() < end;) {
        if (poll(tries, theirs->count, 100) <= 0)
            continue;
        for (int i = 0; i < theirs->count && !found; i++) {
            if (tries[i].revents == POLLOUT) {
                *out = theirs->items[i];
                found = true;
            } else if (tries[i].revents) {
                close(tries[i].fd);
                tries[i].fd = -1;
                open--;
            }
        }
    }
    for (int i = 0; i < theirs->count; i++) {
        if (tries[i].fd >= 0)
            close(tries[i].fd);
    }
    return found;
}

bool ls_route_is_cut(int descriptor, double seconds)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    /* The host of a stopped process still acknowledges, if only probes of its full window. */
    bool unanswered = info.tcpi_unacked > 0 || info.tcpi_retransmits > 0 || info.tcpi_probes > 0;
    return unanswered && info.tcpi_last_ack_recv >= seconds * 1000;
}
