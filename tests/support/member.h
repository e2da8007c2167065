/* For tests of start-up and control alone, below any communicator. Their jobs start manually. */
#ifndef TESTS_SUPPORT_MEMBER_H
#define TESTS_SUPPORT_MEMBER_H

#include "mccl/bootstrap/bootstrap.h"
#include "tests/support/job.h"

#define MEMBERS(test, ...) JOB_ENTRY(#test, .body = test, .manual_start = true, __VA_ARGS__)

struct member {
  struct settings settings;
  struct bootstrap *bootstrap;
  struct membership membership;
};

/* A NULL `id` reads the launcher's variables. */
static inline mcclResult_t member_join_as(struct member *member, const mcclUniqueId *id, int rank,
                                          int ranks) {
  OK(settings_read(&member->settings));
  struct bootstrap_options options = {.id = id,
                                      .rank = rank,
                                      .ranks = ranks,
                                      .settings = &member->settings,
                                      .timeout_ns = member->settings.timeout_ns};
  return bootstrap_join(&options, &member->bootstrap, &member->membership);
}

static inline mcclResult_t member_join_launch(struct member *member) {
  return member_join_as(member, NULL, 0, 0);
}

#endif
