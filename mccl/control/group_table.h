/* The groups of one control plane. It finds a group by its id, and keeps track of those that have
 * work, so that idle groups cost nothing. It also implements the functions of group.h.
 * Unless a function says otherwise, only the control thread calls it. */
#ifndef MCCL_CONTROL_GROUP_TABLE_H
#define MCCL_CONTROL_GROUP_TABLE_H

#include "mccl/control/group_state.h"

struct group_table;

/* NULL without memory. These two run while the control thread does not; the close accepts NULL. */
struct group_table *group_table_open(struct loop *loop, const struct group_context *context);
void group_table_close(struct group_table *table);

/* For other threads: see control_group_open. */
mcclResult_t group_table_add(struct group_table *table, const struct control_group_options *options,
                             struct control_group **group);

void group_table_receive(struct group_table *table, int process, const struct message *message);
/* Call this when any peer's state has changed. */
void group_table_note_change(struct group_table *table);
/* Call this on every tick while a process has been silent for LIVENESS_LEAST_TIMEOUT_NS. */
void group_table_note_silence(struct group_table *table);
/* Call this before every turn of the loop. It returns that turn's deadline. */
uint64_t group_table_serve(struct group_table *table);
/* Ends every control_agree, because the control thread is ending. */
void group_table_stop_consensus(struct group_table *table);
/* Whether no group is left, not even a closed one that still floods. */
bool group_table_is_empty(struct group_table *table);

#endif
