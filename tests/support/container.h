/* Gives a rank its own view of files and its own host name, as a container would. Call these before
 * MCCL starts. Without the right to, they skip the job. */
#ifndef TESTS_SUPPORT_CONTAINER_H
#define TESTS_SUPPORT_CONTAINER_H

#include "tests/support/job.h"

/* Shows the file or directory `source` at `target`. */
void container_bind(const char *source, const char *target);
/* Covers `target` with an empty file system of that size. */
void container_mount_tmpfs(const char *target, size_t bytes);
/* Sets the host name, and the contents of /etc/hosts. No name server is asked afterwards. */
void container_set_names(struct rank *self, const char *hostname, const char *hosts_file);
/* Rewrites the /etc/hosts that a rank has set. Any rank may call, at any time. */
void container_change_hosts(const struct rank *self, int rank, const char *hosts_file);
/* Returns in a child that has process id 1, and whose exit status becomes the rank's. */
void container_hide_processes(void);

#endif
