/* MCCL_RUN_DIR: a private folder that lasts as long as a job of `mccl run`. */
#ifndef MCCL_CLI_RUN_DIR_H
#define MCCL_CLI_RUN_DIR_H

#include <stdbool.h>

/* Makes the folder under TMPDIR and sets the variable, or prints an error. */
bool run_dir_create(void);

/* Removes the folder with its contents, if this process or its parent before a fork made one. */
void run_dir_remove(void);

#endif
