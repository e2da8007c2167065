#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/cli/command.h"

enum { KEY_BYTES = 32, OWNER_ONLY = 0600 };

static const char usage[] =
    "usage: mccl keygen FILE\n\n"
    "Writes a new random key to FILE, which must not exist. Copy it privately to every host\n"
    "of a job, and name it in MCCL_KEY_FILE.\n";

/* Leaves the cause of a failure in errno. */
static bool write_key(int file) {
  uint8_t key[KEY_BYTES];
  char line[2 * KEY_BYTES + sizeof "\n"];
  if (getentropy(key, sizeof key) != 0) return false;
  for (size_t i = 0; i < KEY_BYTES; i++) snprintf(line + 2 * i, sizeof "ff", "%02x", key[i]);
  /* The mode is set again because the umask may have removed the owner's permissions. */
  return fchmod(file, OWNER_ONLY) == 0 && dprintf(file, "%s\n", line) > 0 && fsync(file) == 0;
}

static bool make_key_file(const char *path) {
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OWNER_ONLY);
  if (file < 0 && errno == EEXIST)
    return command_error("%s exists and was left as it is; remove it or choose another name", path);
  if (file < 0) return command_error("cannot create %s: %s", path, strerror(errno));
  bool written = write_key(file);
  if (!written) {
    command_error("cannot write %s: %s", path, strerror(errno));
    unlink(path);
  }
  close(file);
  return written;
}

int keygen_main(int argc, char **argv) {
  static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
  int option = command_next_option(argc, argv, options, false);
  if (option == '?') return EXIT_USAGE;
  if (option == 'h' || optind != argc - 1) {
    fputs(usage, option == 'h' ? stdout : stderr);
    return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
  }
  return make_key_file(argv[optind]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
