#include "coordinator/digests.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/gguf/gguf.h"
#include "common/memory.h"
#include "coordinator/batch/input/input.h"

#define WHOLE_BYTES (64 << 20)
#define HEAD_BYTES (16 << 20) /* Holds a header, and a GGUF file's tokenizer. */
#define SAMPLES 128           /* Each may be a round trip to a file server. */
#define SAMPLE_BYTES 4096

/* These lists belong to the state's version. */
#define CONFIG_FILES "config.json|generation_config.json|quantize_config.json|quant_config.json"
#define WEIGHT_FILES "[!.]*.safetensors"
#define ADAPTER_FILES "adapter_config.json|adapter_model.safetensors"
#define TOKENIZER_FILES                                                                            \
    "tokenizer.json|tokenizer_config.json|special_tokens_map.json|added_tokens.json|"              \
    "chat_template.jinja|chat_template.json"

static json_t *finish(crypto_generichash_state *hash)
{
    unsigned char digest[LS_DIGEST_BYTES];
    char text[2 * sizeof digest + 1];
    crypto_generichash_final(hash, digest, sizeof digest);
    return json_sprintf("blake2b:%s", sodium_bin2hex(text, sizeof text, digest, sizeof digest));
}

json_t *ls_digest_of_text(const char *text)
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, LS_DIGEST_BYTES);
    crypto_generichash_update(&hash, (const unsigned char *)text, strlen(text));
    return finish(&hash);
}

static bool mix(crypto_generichash_state *hash, int fd, off_t at, off_t size)
{
    unsigned char piece[1 << 16];
    for (off_t end = at + size; at < end;) {
        errno = EIO; /* For a file that has become shorter. */
        ssize_t got = pread(fd, piece, LS_MIN(end - at, (off_t)sizeof piece), at);
        if (got <= 0)
            return false;
        crypto_generichash_update(hash, piece, got);
        at += got;
    }
    return true;
}

static bool mix_file(crypto_generichash_state *hash, int fd, off_t size)
{
    if (size <= WHOLE_BYTES)
        return mix(hash, fd, 0, size);
    bool read = mix(hash, fd, 0, HEAD_BYTES);
    for (int i = 1; read && i <= SAMPLES; i++)
        read = mix(hash, fd, size * i / SAMPLES - SAMPLE_BYTES, SAMPLE_BYTES);
    char digits[24];
    snprintf(digits, sizeof digits, "%jd", (intmax_t)size);
    crypto_generichash_update(hash, (const unsigned char *)digits, strlen(digits));
    return read;
}

ls_status ls_digest_add_file(json_t *object, const char *key, const char *path, ls_error *err)
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, LS_DIGEST_BYTES);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    ls_status status = LS_OK;
    if (fd >= 0 && fstat(fd, &info) == 0 && mix_file(&hash, fd, info.st_size))
        json_object_set_new(object, key, finish(&hash));
    else
        status = ls_fail(err, LS_ERR_IO, "cannot read %s: %s; check the file and its permissions",
                         path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return status;
}

static ls_status add_folder(json_t *object, const char *folder, const char *pattern, ls_error *err)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return ls_fail(err, LS_ERR_IO, "cannot list %s: %s; check its permissions", folder,
                       strerror(errno));
    ls_status status = LS_OK;
    for (int i = 0; i < count; i++) {
        char *path = ls_string_format("%s/%s", folder, entries[i]->d_name);
        if (status == LS_OK && fnmatch(pattern, entries[i]->d_name, FNM_EXTMATCH) == 0 &&
            access(path, F_OK) == 0)
            status = ls_digest_add_file(object, entries[i]->d_name, path, err);
        free(path);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static ls_status add_gguf(json_t *object, const char *path, ls_error *err)
{
    ls_gguf gguf;
    ls_status status = ls_gguf_open(path, &gguf, err);
    for (int i = 0; status == LS_OK && i < gguf.path_count; i++) {
        char key[32];
        snprintf(key, sizeof key, "GGUF part %d", i + 1);
        status = ls_digest_add_file(object, key, gguf.paths[i], err);
    }
    ls_gguf_free(&gguf);
    return status;
}

static bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

ls_status ls_digest_add_tokenizer(json_t *object, const char *folder, ls_error *err)
{
    LS_TRY(add_folder(object, folder, "@(" TOKENIZER_FILES ")", err));
    return json_object_get(object, "tokenizer.json")
               ? LS_OK
               : add_folder(object, folder, "tokenizer.model", err);
}

ls_status ls_digest_add_adapter(json_t *object, const char *name, const char *folder, ls_error *err)
{
    json_t *files = json_object(), *digest;
    ls_status status = add_folder(files, folder, "@(" ADAPTER_FILES ")", err);
    if (status == LS_OK)
        status = ls_digest_add_tokenizer(files, folder, err);
    const char *file;
    json_object_foreach(files, file, digest)
    {
        char *key = ls_string_format("%s" LS_OF_ADAPTER "%s", file, name);
        json_object_set(object, key, digest);
        free(key);
    }
    json_decref(files);
    return status;
}

ls_status ls_digest_add_model(json_t *object, const char *model, bool with_weights,
                              const char *tokenizer, ls_error *err)
{
    const char *files =
        with_weights ? "@(" CONFIG_FILES "|" WEIGHT_FILES ")" : "@(" CONFIG_FILES ")";
    LS_TRY(is_folder(model)         ? add_folder(object, model, files, err)
           : ls_gguf_is_file(model) ? add_gguf(object, model, err)
                                    : ls_digest_add_file(object, "config.json", model, err));
    if (!tokenizer)
        return LS_OK;
    if (!is_folder(tokenizer))
        return strcmp(tokenizer, model) == 0
                   ? LS_OK
                   : ls_digest_add_file(object, "the tokenizer's file", tokenizer, err);
    return ls_digest_add_tokenizer(object, tokenizer, err);
}
