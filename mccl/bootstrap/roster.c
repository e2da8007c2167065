#include "mccl/bootstrap/roster.h"

#include <stdlib.h>

#include "mccl/oob/hello.h"

static mcclResult_t allocate_slots(struct roster *roster, int ranks) {
  roster->slots = calloc((size_t)ranks, sizeof *roster->slots);
  if (!roster->slots) return error_no_memory();
  roster->ranks = ranks;
  return mcclSuccess;
}

static mcclResult_t check_role(const struct roster *roster, const struct hello *hello) {
  struct rank_text name = rank_name(hello->rank, &hello->process);
  if (hello->role != ROLE_FOUNDER && roster->old_ranks == 0)
    return error_raise(
        mcclInvalidUsage,
        "%s passed an id from mcclGetUniqueId to mcclCommGrow: make it with mcclCommGetUniqueId",
        name.text);
  if (hello->role == ROLE_FOUNDER && roster->old_ranks > 0)
    return error_raise(
        mcclInvalidUsage,
        "%s passed an id from mcclCommGetUniqueId to mcclCommInitRank: call mcclCommGrow",
        name.text);
  if (hello->role == ROLE_NEW_RANK && hello->rank < roster->old_ranks)
    return error_raise(mcclInvalidUsage,
                       "two processes claim rank %d: the id's communicator has %d ranks, which "
                       "keep their numbers, so the new %s must take one from %d on",
                       hello->rank, roster->old_ranks, name.text, roster->old_ranks);
  if (hello->role == ROLE_OLD_RANK && hello->rank >= roster->old_ranks)
    return error_raise(mcclInvalidUsage,
                       "%s grows another communicator than the one for which the id was made",
                       name.text);
  return mcclSuccess;
}

mcclResult_t roster_check(struct roster *roster, const struct hello *hello) {
  mcclResult_t result = hello_check(hello, roster->first);
  if (result == mcclSuccess) result = check_role(roster, hello);
  if (result != mcclSuccess) return result;
  if (!roster->slots) return allocate_slots(roster, hello->ranks);
  if (!roster->slots[hello->rank].taken) return mcclSuccess;
  const struct process_name *other = &roster->slots[hello->rank].hello.process;
  return error_raise(
      mcclInvalidUsage,
      "two processes claim rank %d: pid %d on %s, and pid %d on %s; give each its "
      "own rank%s",
      hello->rank, other->pid, other->host, hello->process.pid, hello->process.host,
      roster->old_ranks ? "" : ", and each job its own MASTER_PORT, MCCL_JOB_ID or unique id");
}

bool roster_add(struct roster *roster, const struct hello *hello, bool is_local) {
  if (hello->rank >= roster->ranks || roster->slots[hello->rank].taken) return false;
  struct rank_slot *slot = &roster->slots[hello->rank];
  *slot =
      (struct rank_slot){.taken = true, .is_local = is_local, .parent = NO_PARENT, .hello = *hello};
  roster->joined++;
  if (!roster->first) roster->first = &slot->hello;
  return true;
}
