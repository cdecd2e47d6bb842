#include "transport/zmq/endpoint.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* -1 if it is none. */
static int parse_port(const char *text)
{
    if (strcmp(text, "*") == 0)
        return 0;
    size_t digits = strspn(text, "0123456789");
    long port = digits > 0 && !text[digits] ? strtol(text, NULL, 10) : -1;
    return port <= UINT16_MAX ? (int)port : -1;
}

static ls_status resolve(const char *host, int port, ls_endpoint *out, ls_error *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int failure = getaddrinfo(host, NULL, &hints, &found);
    if (failure)
        return ls_fail(err, LS_ERR_OPTION,
                       "cannot resolve the host \"%s\": %s; check its spelling, or give an address",
                       host, gai_strerror(failure));

    /* Prefer IPv4, so that both ends take "localhost" for the default's 127.0.0.1. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *each = found->ai_next; each; each = each->ai_next) {
        if (each->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = each;
    }
    out->ipv6 = chosen->ai_family == AF_INET6;
    if (out->ipv6) {
        const struct in6_addr *address = &((struct sockaddr_in6 *)chosen->ai_addr)->sin6_addr;
        out->wildcard = IN6_IS_ADDR_UNSPECIFIED(address);
        out->local = IN6_IS_ADDR_LOOPBACK(address);
    } else {
        uint32_t address = ntohl(((struct sockaddr_in *)chosen->ai_addr)->sin_addr.s_addr);
        out->wildcard = address == INADDR_ANY;
        out->local = address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    char numeric[INET6_ADDRSTRLEN + IF_NAMESIZE] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric, sizeof numeric, NULL, 0,
                NI_NUMERICHOST);
    snprintf(out->text, sizeof out->text, out->ipv6 ? "tcp://[%s]:%d" : "tcp://%s:%d", numeric,
             port);
    freeaddrinfo(found);
    return LS_OK;
}

static ls_status parse_tcp(const char *text, const char *rest, bool to_bind, ls_endpoint *out,
                           ls_error *err)
{
    const char *colon = strrchr(rest, ':');
    int port = colon ? parse_port(colon + 1) : -1, least = to_bind ? 0 : 1;
    if (port < least)
        return ls_fail(err, LS_ERR_OPTION,
                       "the endpoint %s has no valid port; write tcp://HOST:PORT, with a port from "
                       "%d to 65535",
                       text, least);

    char host[sizeof out->text];
    int size = (int)(colon - rest), bracket = size >= 2 && rest[0] == '[' && colon[-1] == ']';
    snprintf(host, sizeof host, "%.*s", size - 2 * bracket, rest + bracket);
    if (!*host || (!to_bind && strcmp(host, "*") == 0))
        return ls_fail(err, LS_ERR_OPTION,
                       "the endpoint %s names no host; write it as in tcp://127.0.0.1:%d", text,
                       port);
    if (to_bind && if_nametoindex(host)) {
        out->local = strcmp(host, "lo") == 0;
        return LS_OK;
    }
    return resolve(strcmp(host, "*") == 0 ? "0.0.0.0" : host, port, out, err);
}

ls_status ls_endpoint_parse(const char *text, bool to_bind, ls_endpoint *out, ls_error *err)
{
    *out = (ls_endpoint){.local = true};
    if ((size_t)snprintf(out->text, sizeof out->text, "%s", text) >= sizeof out->text)
        return ls_fail(err, LS_ERR_OPTION, "the endpoint %.60s... is too long; use a shorter one",
                       text);

    const char *address = after(text, "tcp://"), *path = after(text, "ipc://"),
               *name = after(text, "inproc://");
    if (address)
        return parse_tcp(text, address, to_bind, out, err);
    if (path && *path && *path != '*') {
        const size_t path_max = sizeof((struct sockaddr_un){0}.sun_path) - 1;
        if (strlen(path) > path_max)
            return ls_fail(err, LS_ERR_OPTION,
                           "the path of %s is past the %zu bytes that a socket may have; use a "
                           "shorter one",
                           text, path_max);
        out->scheme = LS_SCHEME_IPC;
        return LS_OK;
    }
    if (name && *name) {
        out->scheme = LS_SCHEME_INPROC;
        return LS_OK;
    }
    return ls_fail(err, LS_ERR_OPTION,
                   "\"%s\" is not a ZeroMQ endpoint; write tcp://HOST:PORT or ipc://PATH", text);
}
