// Remembers which ranks were dead at which error.
//
// On its way to Python an error may pass through a future, autograd or the dispatcher, which keep
// its type and its message but nothing else. So the ranks are kept here, under that message.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "call.hpp"

namespace mccl_torch {

// Any thread may call these, without the GIL.

std::vector<int> dead_ranks_of(mcclComm_t comm);
// Does nothing unless a rank of `comm` is known to be dead.
void note_death(const std::exception_ptr &error, mcclComm_t comm);
// Calls `issue`, and passes what that throws to note_death before it lets it go on.
void issue_noting_deaths(Issue issue, mcclComm_t comm, mcclStream_t stream);
// `text` is an error's message, with whatever torch has added to it.
std::vector<int> dead_ranks_behind(const std::string &text);

} // namespace mccl_torch
