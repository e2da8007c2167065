#include "mccl/mpi/call.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };
/* An error code cannot be removed, and an MPI has room for only so many. */
enum { MOST_ERROR_CODES = 1024 };

void call_begin(struct call *call, const char *function, MPI_Comm comm) {
  struct communicator *communicator = communicator_of(comm);
  *call = (struct call){.function = function, .comm = comm, .communicator = communicator};
  if (!communicator) {
    call_fail(call, "out of memory");
    return;
  }
  call->route = communicator->route;
  call->rank = communicator->rank;
  call->ranks = communicator->ranks;
}

static void free_allocations(struct call *call) {
  while (call->allocation_count > 0) free(call->allocations[--call->allocation_count]);
}

bool call_end(struct call *call) {
  free_allocations(call);
  if (call->route != ROUTE_MCCL) statistics_add(call->route, 1);
  /* An error handler may have freed the communicator. */
  if (call_goes_on(call)) call->communicator->calls++;
  return call->route == ROUTE_MCCL;
}

void call_pass_on(struct call *call, enum route route) {
  if (call_goes_on(call)) call->route = route;
}

bool call_require(struct call *call, bool is_valid) {
  if (!is_valid) call_pass_on(call, ROUTE_INVALID_ARGUMENT);
  return call_goes_on(call);
}

bool call_require_root(struct call *call, int root) {
  return call_require(call, root >= 0 && root < call->ranks);
}

/* The codes have a class of their own, because MPICH garbles the text of one that is added to a
 * predefined class. A failed communicator repeats its error, and that takes only one code. */
static int code_with_message(const char *message) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static char latest_text[MPI_MAX_ERROR_STRING];
  static int error_class = MPI_ERR_OTHER, latest_code, codes;
  pthread_mutex_lock(&lock);
  if (codes == 0 && PMPI_Add_error_class(&error_class) == MPI_SUCCESS)
    PMPI_Add_error_string(error_class, "MCCL failed; MCCL_DEBUG=warn shows why");
  if (strncmp(message, latest_text, sizeof latest_text - 1) != 0) {
    snprintf(latest_text, sizeof latest_text, "%.*s", (int)sizeof latest_text - 1, message);
    if (codes < MOST_ERROR_CODES && PMPI_Add_error_code(error_class, &latest_code) == MPI_SUCCESS) {
      PMPI_Add_error_string(latest_code, latest_text);
      codes++;
    } else {
      latest_code = error_class;
    }
  }
  int code = latest_code;
  pthread_mutex_unlock(&lock);
  return code;
}

static bool errors_are_fatal(MPI_Comm comm) {
  MPI_Errhandler handler;
  PMPI_Comm_get_errhandler(comm, &handler);
  bool is_fatal = handler == MPI_ERRORS_ARE_FATAL;
#ifdef MPI_ERRORS_ABORT
  is_fatal |= handler == MPI_ERRORS_ABORT;
#endif
  PMPI_Errhandler_free(&handler);
  return is_fatal;
}

void call_fail(struct call *call, const char *format, ...) {
  if (!call_goes_on(call)) return;
  char message[MESSAGE_BYTES], name[MPI_MAX_OBJECT_NAME] = "";
  int length;
  PMPI_Comm_get_name(call->comm, name, &length);
  length = snprintf(message, sizeof message, "%s%s%s through MCCL: ", call->function,
                    *name ? " on " : "", name);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + length, sizeof message - (size_t)length, format, arguments);
  va_end(arguments);
  /* The MPI cuts long messages short, and may lose its own output as it ends the job. */
  mcclLog(errors_are_fatal(call->comm) ? mcclLogAlways : mcclLogWarn, message);
  call->code = code_with_message(message);
  PMPI_Comm_call_errhandler(call->comm, call->code);
}

void call_check(struct call *call, mcclResult_t result) {
  if (result != mcclSuccess) call_fail(call, "%s", mcclGetLastError(NULL));
}

void call_check_collective(struct call *call, mcclResult_t result) {
  if (result == mcclInvalidArgument && !call->packs_all)
    call->code = CALL_CODE_RESTART;
  else
    call_check(call, result);
}

bool call_restart(struct call *call) {
  if (call->code != CALL_CODE_RESTART) return false;
  free_allocations(call);
  call->code = MPI_SUCCESS;
  call->packs_all = true;
  return true;
}

void *call_allocate(struct call *call, size_t bytes) {
  if (!call_goes_on(call)) return NULL;
  void *memory = malloc(bytes ? bytes : 1);
  if (!memory) call_fail(call, "cannot allocate %zu bytes", bytes);
  return call->allocations[call->allocation_count++] = memory;
}
