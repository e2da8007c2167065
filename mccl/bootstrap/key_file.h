/* MCCL_KEY_FILE: 64 hexadecimal digits, as `mccl keygen` writes them. Their case, white space and a
 * byte order mark make no difference. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_KEY_FILE_H
#define MCCL_BOOTSTRAP_KEY_FILE_H

#include <mccl.h>

#include "crypto/keys.h"

/* A pure function of the contents. `path` is only for the error, which never quotes them. */
mcclResult_t key_file_parse(struct secret *key, const void *contents, size_t size,
                            const char *path);

/* Refuses a file that every user may read or write. */
mcclResult_t key_file_read(struct secret *key, const char *path);

#endif
