/* Finding the processes that ranks leave behind, even those that have become daemons. */
#ifndef MCCL_CLI_ORPHANS_H
#define MCCL_CLI_ORPHANS_H

/* From now on, a descendant whose parent dies becomes this process's child. */
void orphans_adopt(void);

/* Kills and reaps every descendant outside this process's session. */
void orphans_kill(void);

#endif
