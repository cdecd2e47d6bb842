/* coordinator/digests.h: tells a model's files from others without reading all of
 * their weights. States on disk hold these digests, so they depend on the files' bytes and on no
 * parser, and docs/batch-state.md fixes how they are made. */
#pragma once
#include <jansson.h>

#include "common/status.h"

#define LS_OF_ADAPTER " of the adapter " /* Between a file's name and the adapter's, in a key. */

/* The caller owns it. */
json_t *ls_digest_of_text(const char *text);

/* Sets the key of this object to the file's digest. */
ls_status ls_digest_add_file(json_t *object, const char *key, const char *path, ls_error *err);

/* The same for each file of a folder's tokenizer. */
ls_status ls_digest_add_tokenizer(json_t *object, const char *folder, ls_error *err);

/* The same for each file of an adapter, under "FILE of the adapter NAME". */
ls_status ls_digest_add_adapter(json_t *object, const char *name, const char *folder,
                                ls_error *err);

/* The same for each file that counts. Either place is a folder or a GGUF file; the tokenizer's may
 * be NULL. */
ls_status ls_digest_add_model(json_t *object, const char *model, bool with_weights,
                              const char *tokenizer, ls_error *err);
