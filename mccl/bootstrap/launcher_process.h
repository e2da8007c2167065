/* Names the process that started this host's ranks, for a job that has nothing better to tell it
 * from others. A name is the same for all those ranks, and differs between containers whose process
 * ids are equal. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_LAUNCHER_PROCESS_H
#define MCCL_BOOTSTRAP_LAUNCHER_PROCESS_H

#include <sys/types.h>

struct launcher_process {
  char name[64]; /* empty if the process cannot be identified */
  pid_t pid;     /* 0 if it is outside this pid namespace, or was not found */
};

/* MPICH's proxy, even if a wrapper script stands between and has closed PMI_FD. */
struct launcher_process launcher_process_of_proxy(void);
struct launcher_process launcher_process_of_parent(void);

#endif
