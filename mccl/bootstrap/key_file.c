#include "mccl/bootstrap/key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "transport/os/standard_streams.h"

enum { KEY_DIGITS = 2 * SECRET_BYTES, MAX_FILE_BYTES = 4096 };

#define HOW_TO_FIX "make one with `mccl keygen FILE`, and copy it to every host"

static bool skip(const char **text, const char *end, const char *mark) {
  size_t size = strlen(mark);
  bool found = (size_t)(end - *text) >= size && memcmp(*text, mark, size) == 0;
  if (found) *text += size;
  return found;
}

mcclResult_t key_file_parse(struct secret *key, const void *contents, size_t size,
                            const char *path) {
  const char *text = contents, *end = text + size;
  bool utf16 = skip(&text, end, "\xff\xfe") || skip(&text, end, "\xfe\xff");
  if (!utf16) skip(&text, end, "\xef\xbb\xbf");

  size_t digits = 0;
  memset(key, 0, sizeof *key);
  for (; text < end; text++) {
    if (*text == '\0' ? utf16 : strchr(" \t\r\n", *text) != NULL) continue;
    int value = OPENSSL_hexchar2int((unsigned char)*text);
    if (value < 0)
      return error_raise(
          mcclInvalidArgument,
          "MCCL_KEY_FILE=%.200s is not a key: byte %td is no hexadecimal digit; " HOW_TO_FIX, path,
          text - (const char *)contents + 1);
    if (digits < KEY_DIGITS) key->bytes[digits / 2] |= (uint8_t)(digits % 2 ? value : value << 4);
    digits++;
  }
  if (digits == KEY_DIGITS) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "MCCL_KEY_FILE=%.200s is too %s: it has %zu hexadecimal digits, and a key has "
                     "%d; " HOW_TO_FIX,
                     path, digits < KEY_DIGITS ? "short" : "long", digits, KEY_DIGITS);
}

static mcclResult_t cannot_read(const char *path) {
  if (errno == EMFILE) return error_from_errno("read MCCL_KEY_FILE");
  char buffer[128];
  return error_raise(mcclInvalidArgument, "cannot read MCCL_KEY_FILE=%.200s: %s; " HOW_TO_FIX, path,
                     strerror_r(errno, buffer, sizeof buffer));
}

static mcclResult_t read_open_file(struct secret *key, int file, const char *path) {
  struct stat status;
  if (fstat(file, &status) != 0) return cannot_read(path);
  if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_BYTES)
    return error_raise(mcclInvalidArgument, "MCCL_KEY_FILE=%.200s is %s; " HOW_TO_FIX, path,
                       S_ISREG(status.st_mode) ? "too long for a key" : "not a regular file");
  if (status.st_mode & (S_IROTH | S_IWOTH))
    return error_raise(mcclInvalidArgument,
                       "MCCL_KEY_FILE=%.200s is %s by every user (mode %04o): `chmod 600` it, or "
                       "replace it with `mccl keygen FILE` if others may have seen it",
                       path, status.st_mode & S_IROTH ? "readable" : "writable",
                       status.st_mode & 07777);

  char contents[MAX_FILE_BYTES];
  ssize_t size = TEMP_FAILURE_RETRY(read(file, contents, sizeof contents));
  if (size < 0) return cannot_read(path);
  mcclResult_t result = key_file_parse(key, contents, (size_t)size, path);
  keys_wipe(contents, sizeof contents);
  return result;
}

mcclResult_t key_file_read(struct secret *key, const char *path) {
  /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
  int file = ABOVE_STANDARD_STREAMS(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (file < 0) return cannot_read(path);
  mcclResult_t result = read_open_file(key, file, path);
  close(file);
  return result;
}
