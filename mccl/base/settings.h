/* The MCCL_* environment variables, read afresh for each communicator. Any thread may call. */
#ifndef MCCL_BASE_SETTINGS_H
#define MCCL_BASE_SETTINGS_H

#include <limits.h>
#include <mccl.h>

#include "crypto/aead.h"
#include "mccl/base/cpus.h"
#include "mccl/base/log.h"
#include "transport/os/interfaces.h"
#include "transport/ports/verbs/verbs.h"

enum transport_choice {
  TRANSPORT_AUTO,
  TRANSPORT_SHM,
  TRANSPORT_UDP,
  TRANSPORT_VERBS,
  TRANSPORT_TCP
};
enum algorithm_choice { ALGORITHM_AUTO, ALGORITHM_RING, ALGORITHM_MESH };

/* How a tile reaches a rank on the same host. */
enum copy_mode {
  COPY_CACHED,     /* into the link, by way of the caches */
  COPY_STREAMING,  /* into the link, by way of main memory */
  COPY_ZERO,       /* the peer reads it where it lies */
  COPY_ZERO_INPUT, /* the same for inputs, while results bypass the caches */
  COPY_AUTO
};

enum { SETTING_TEXT_BYTES = 256 };

/* How an error message names the timeout of a communicator, which the program may have set. */
#define TIMEOUT_SOURCES "the timeout (timeoutSeconds in the config, or else MCCL_TIMEOUT)"

/* Text that is not set is empty. */
struct settings {
  enum transport_choice transport;
  enum algorithm_choice algorithm;
  char socket_ifname[SETTING_TEXT_BYTES];
  char ib_hca[SETTING_TEXT_BYTES];
  int ib_gid_index; /* -1: find it */
  struct verbs_policy verbs;
  int shm_disabled;
  char key_file[PATH_MAX];
  char job_id[SETTING_TEXT_BYTES];
  struct port_range ports;
  uint64_t timeout_ns;
  uint64_t host_timeout_ns; /* 0: the communicator's timeout */
  enum log_level debug;
  char debug_file[PATH_MAX];
  char trace[PATH_MAX];
  int replace_gloo;                /* only checked and shown here; the PyTorch package acts on it */
  char hostid[SETTING_TEXT_BYTES]; /* ranks that differ in it never share memory */
  enum aead_provider cipher;
  enum copy_mode copy_mode;
  int threads;         /* -1: the library chooses */
  size_t tile_bytes;   /* 0: the library chooses */
  size_t window_bytes; /* 0: the library chooses */
};

/* Also applies MCCL_DEBUG. A bad value, or a name that looks like a misspelt setting, gives
 * mcclInvalidArgument and a sentence with the nearest valid form. */
mcclResult_t settings_read(struct settings *settings);

/* The same, but it leaves the log alone. `environment` holds "NAME=value" strings, and ends with
 * NULL. */
bool settings_parse(struct settings *settings, char *const *environment, struct error_text *reason);

/* Applies only MCCL_DEBUG and MCCL_DEBUG_FILE, unless one of them is not valid. */
void settings_apply_debug(void);

/* Calls `on_unused` for each variable that looks meant for MCCL and has no effect. */
void settings_report_unused(const struct settings *settings, char *const *environment,
                            void (*on_unused)(const char *warning, void *context), void *context);

/* The variables in the manual's order; NULL past the last. */
const char *settings_variable(size_t index);

/* The values as the user would write them. */
void settings_format(const struct settings *settings, size_t index, char *text, size_t capacity);
const char *settings_transport_name(enum transport_choice transport);
const char *settings_algorithm_name(enum algorithm_choice algorithm);

#endif
