#include "mccl/sim/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "mccl/sim/require.h"

enum {
  STACK_BYTES = 1 << 20, /* Only the pages that are used take memory. */
  GUARD_BYTES = 1 << 16,
};

struct stack {
  const void *bottom;
  size_t bytes;
};

struct fiber {
  ucontext_t context;
  char *mapping;
  void (*body)(void *argument);
  void *argument;
  bool has_ended;
};

static struct fiber *running;
static ucontext_t resumer;
static struct stack resumer_stack;

/* AddressSanitizer has to be told of each change of stack. Without it, these two are NULL. */
__attribute__((weak)) void
sanitizer_leave_stack(void **saved, const void *bottom,
                      size_t bytes) __asm__("__sanitizer_start_switch_fiber");
__attribute__((weak)) void
sanitizer_enter_stack(void *saved, const void **old_bottom,
                      size_t *old_bytes) __asm__("__sanitizer_finish_switch_fiber");

static void note_arrival(void *saved) {
  if (!sanitizer_enter_stack) return;
  struct stack left;
  sanitizer_enter_stack(saved, &left.bottom, &left.bytes);
  if (!resumer_stack.bottom) resumer_stack = left;
}

static void switch_to(ucontext_t *from, const ucontext_t *to, struct stack stack) {
  void *saved = NULL;
  if (sanitizer_leave_stack) sanitizer_leave_stack(&saved, stack.bottom, stack.bytes);
  REQUIRE(swapcontext(from, to) == 0, "cannot switch to another rank");
  note_arrival(saved);
}

static void start(void) {
  note_arrival(NULL);
  running->body(running->argument);
  running->has_ended = true;
  if (sanitizer_leave_stack) sanitizer_leave_stack(NULL, resumer_stack.bottom, resumer_stack.bytes);
}

static void make_context(ucontext_t *context, char *stack) {
  REQUIRE(getcontext(context) == 0, "cannot make a context for a rank");
  context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
  context->uc_link = &resumer;
  makecontext(context, start, 0);
  /* AddressSanitizer would take this as a reason to forget the stack's state at each switch. */
  context->uc_stack = (stack_t){0};
}

struct fiber *fiber_create(void (*body)(void *argument), void *argument) {
  struct fiber *fiber = allocate(1, sizeof *fiber);
  fiber->body = body;
  fiber->argument = argument;
  fiber->mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  REQUIRE(fiber->mapping != MAP_FAILED && mprotect(fiber->mapping, GUARD_BYTES, PROT_NONE) == 0,
          "no memory for a rank's stack");
  make_context(&fiber->context, fiber->mapping + GUARD_BYTES);
  return fiber;
}

void fiber_free(struct fiber *fiber) {
  munmap(fiber->mapping, GUARD_BYTES + STACK_BYTES);
  free(fiber);
}

bool fiber_resume(struct fiber *fiber) {
  if (fiber->has_ended) return false;
  running = fiber;
  switch_to(&resumer, &fiber->context, (struct stack){fiber->mapping + GUARD_BYTES, STACK_BYTES});
  running = NULL;
  return !fiber->has_ended;
}

void fiber_yield(void) { switch_to(&running->context, &resumer, resumer_stack); }
