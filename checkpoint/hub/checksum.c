#include "checkpoint/hub/checksum.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/hub/cache.h"
#include "common/memory.h"

#define PIECE_BYTES (1 << 20)

ls_status ls_hub_checksum_verify(int fd, const char *path, const char *etag, ls_progress *progress,
                                 bool *matches, ls_error *err)
{
    *matches = !ls_hub_is_hash(etag, 64);
    if (*matches)
        return LS_OK;
    unsigned char *piece = LS_NEW(unsigned char, PIECE_BYTES);
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    ssize_t size;
    for (off_t at = 0; (size = pread(fd, piece, PIECE_BYTES, at)) > 0; at += size) {
        crypto_hash_sha256_update(&hash, piece, size);
        if (progress)
            ls_progress_add(&progress->work, size);
    }
    crypto_hash_sha256_final(&hash, piece);
    char hex[65];
    *matches = strcmp(sodium_bin2hex(hex, sizeof hex, piece, 32), etag) == 0;
    free(piece);
    if (size < 0)
        return ls_fail(err, LS_ERR_IO, "cannot read %s back: %s; check its mount", path,
                       strerror(errno));
    return LS_OK;
}
