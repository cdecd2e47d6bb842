#include "checkpoint/hub/checksum.h"

#include <errno.h>
#include <openssl/evp.h>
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
    bool is_git_id = ls_hub_is_hash(etag, 40);
    *matches = !is_git_id && !ls_hub_is_hash(etag, 64);
    if (*matches)
        return LS_OK;

    char *piece = LS_NEW(char, PIECE_BYTES);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = hash && EVP_DigestInit_ex(hash, is_git_id ? EVP_sha1() : EVP_sha256(), NULL);
    if (hashed && is_git_id) {
        int size = sprintf(piece, "blob %jd", (intmax_t)lseek(fd, 0, SEEK_END));
        hashed = EVP_DigestUpdate(hash, piece, size + 1);
    }
    ssize_t size = 0;
    for (off_t at = 0; hashed && (size = pread(fd, piece, PIECE_BYTES, at)) > 0; at += size) {
        hashed = EVP_DigestUpdate(hash, piece, size);
        if (progress)
            ls_progress_add(&progress->work, size);
    }

    ls_status status = LS_OK;
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_size = 0;
    if (size < 0)
        status = ls_fail(err, LS_ERR_IO, "cannot read %s back: %s; check its mount", path,
                         strerror(errno));
    else if (!hashed || !EVP_DigestFinal_ex(hash, digest, &digest_size))
        status = ls_fail(err, LS_ERR_IO, "OpenSSL cannot hash %s; check its configuration", path);
    for (unsigned i = 0; i < digest_size; i++)
        sprintf(piece + 2 * i, "%02x", digest[i]);
    *matches = status == LS_OK && strcmp(piece, etag) == 0;
    EVP_MD_CTX_free(hash);
    free(piece);
    return status;
}
