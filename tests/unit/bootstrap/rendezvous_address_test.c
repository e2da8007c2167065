/* From the launcher's variables and the key file to where ranks meet. Nothing here connects. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/bootstrap/key_file.h"
#include "mccl/bootstrap/rendezvous_address.h"
#include "mccl/bootstrap/slurm.h"
#include "mccl/oob/hello.h"

#define HALF "00112233445566778899aabbccddeeff"
#define TORCHRUN "RANK=1 WORLD_SIZE=4 MASTER_PORT=29500 "
#define SLURM "SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_JOB_ID=77 "
#define SPREAD TORCHRUN "MASTER_ADDR=10.77.0.1 "
#define STEP SLURM "SLURM_NNODES=2 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=10.77.0.[1-2] "
#define BATCH "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=77 "
#define ALONE "RANK=0 WORLD_SIZE=1 "
#define OPEN_MPI "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 "

static char key_path[] = "/tmp/mccl-key-XXXXXX";
static struct launch launch;
static struct rendezvous_address rendezvous;

#define assert_refused(result, phrase)                                                             \
  do {                                                                                             \
    assert_int_not_equal(result, mcclSuccess);                                                     \
    if (!strstr(error_message(), phrase))                                                          \
      fail_msg("\"%s\" lacks \"%s\"", error_message(), phrase);                                    \
  } while (0)

static int make_key_file(void **state) {
  (void)state;
  int file = mkstemp(key_path);
  return dprintf(file, HALF HALF "\n") < 0 || close(file);
}

static int remove_key_file(void **state) {
  (void)state;
  return unlink(key_path);
}

/* `variables` is the whole environment, as "NAME=value NAME=value". */
static mcclResult_t find(const char *variables, bool with_key) {
  char copy[512];
  snprintf(copy, sizeof copy, "%s", variables);
  clearenv();
  for (char *rest = copy, *value; (value = strsep(&rest, " "));) {
    const char *name = strsep(&value, "=");
    if (value) setenv(name, value, 1);
  }
  if (with_key) setenv("MCCL_KEY_FILE", key_path, 1);
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result == mcclSuccess) result = launcher_read(&launch);
  return result == mcclSuccess ? rendezvous_address_from_launch(&rendezvous, &launch, &settings)
                               : result;
}

static void expect(const char *variables, bool with_key, int rank, int ranks, const char *where) {
  assert_int_equal(find(variables, with_key), mcclSuccess);
  assert_int_equal(launch.rank, rank);
  assert_int_equal(launch.ranks, ranks);
  assert_string_equal(endpoint_format(&rendezvous.endpoint).text, where);
}

static void local_ranks_need_neither_key_nor_master(void **state) {
  (void)state;
  const char *local = "a local socket";
  expect(TORCHRUN "MASTER_ADDR=127.0.0.1", false, 1, 4, local);
  expect(TORCHRUN "MASTER_ADDR=[::1] LOCAL_WORLD_SIZE=2", false, 1, 4, local);
  expect(TORCHRUN "MASTER_ADDR=10.77.0.1 LOCAL_WORLD_SIZE=4", false, 1, 4, local);
  expect(OPEN_MPI, false, 2, 4, local);
  expect("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", false, 1, 2, local);
  expect(SLURM "SLURM_NNODES=1", false, 3, 8, local);
  expect("RANK=0 WORLD_SIZE=1", false, 0, 1, local);
}

static void the_innermost_launcher_counts(void **state) {
  (void)state;
  const char *local = "a local socket";
  expect(SLURM OPEN_MPI, false, 2, 4, local);
  expect(SLURM "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", false, 1, 2, local);
  expect(SLURM "PMI_RANK=3 PMI_SIZE=8 SLURM_NNODES=1", false, 3, 8, local);
  expect(SLURM "SLURM_NNODES=2 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=4", false, 3, 4, local);
  expect(SLURM OPEN_MPI TORCHRUN "LOCAL_WORLD_SIZE=4", false, 1, 4, local);
}

static void jobs_on_one_host_meet_apart(void **state) {
  (void)state;
  const char *jobs[] = {OPEN_MPI "PMIX_NAMESPACE=1",
                        OPEN_MPI "PMIX_NAMESPACE=2",
                        OPEN_MPI "PMIX_NAMESPACE=2 PMIX_SERVER_URI2=2.0;tcp4://127.0.0.1:40000",
                        SLURM "SLURM_NNODES=1 SLURM_STEP_ID=0",
                        SLURM "SLURM_NNODES=1 SLURM_STEP_ID=1",
                        TORCHRUN "MASTER_ADDR=localhost",
                        TORCHRUN "MASTER_ADDR=localhost MASTER_PORT=1",
                        TORCHRUN "MASTER_ADDR=localhost MASTER_PORT=1 MCCL_JOB_ID=a"};
  for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
    struct endpoint before = rendezvous.endpoint;
    assert_int_equal(find(jobs[i], false), mcclSuccess);
    assert_memory_not_equal(rendezvous.endpoint.name, before.name, ENDPOINT_NAME_BYTES);
  }
}

static bool is_one_job(const char *variables, const char *other_variables) {
  assert_int_equal(find(variables, true), mcclSuccess);
  struct job_id job = rendezvous.job;
  assert_int_equal(find(other_variables, true), mcclSuccess);
  return memcmp(&job, &rendezvous.job, sizeof job) == 0;
}

static void a_job_is_named_by_its_port_its_id_and_the_launcher_of_its_ranks(void **state) {
  (void)state;
  assert_false(is_one_job(SPREAD, SPREAD "MASTER_PORT=29501"));
  assert_false(is_one_job(SPREAD "MCCL_JOB_ID=a", SPREAD "MCCL_JOB_ID=b"));
  assert_false(is_one_job(SPREAD "TORCHELASTIC_RUN_ID=a", SPREAD "TORCHELASTIC_RUN_ID=b"));
  assert_false(is_one_job(STEP, STEP "SLURM_STEP_ID=1"));
  assert_false(is_one_job(STEP, STEP "SLURM_JOB_ID=78"));

  assert_true(is_one_job(SPREAD, SPREAD "RANK=0 MASTER_ADDR=localhost"));
  assert_true(is_one_job(SPREAD "MCCL_JOB_ID=a", SPREAD "MCCL_JOB_ID=a\r MASTER_PORT=029500"));
  assert_true(is_one_job(SPREAD, SPREAD "TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=2"));
  assert_true(is_one_job(STEP SPREAD, STEP SPREAD "SLURM_JOB_ID=78 SLURM_STEP_ID=1"));
}

static void a_job_of_one_inside_a_larger_one_is_refused(void **state) {
  (void)state;
  assert_refused(find(ALONE OPEN_MPI, false),
                 "WORLD_SIZE=1 makes this process a job of its own, but OMPI_COMM_WORLD_SIZE=4");
  assert_refused(find(ALONE "LOCAL_WORLD_SIZE=1 PMI_RANK=0 PMI_SIZE=2", false), "PMI_SIZE=2");
  assert_refused(find(ALONE STEP, false), "SLURM_NTASKS=8");
  assert_refused(find(BATCH "SLURM_NTASKS=1 PMI_ID=0 MPI_LOCALNRANKS=2", false), "-pmi-port");
  assert_refused(find(BATCH "PMI_ID=1 MPI_LOCALNRANKS=1", false), "SLURM_NTASKS describes");
  assert_refused(find("PMI_ID=1", false), "-pmi-port");

  const char *local = "a local socket";
  expect(ALONE STEP "TORCHELASTIC_RUN_ID=none", false, 0, 1, local);
  expect(ALONE OPEN_MPI "GROUP_RANK=0 LOCAL_WORLD_SIZE=1", false, 0, 1, local);
  expect(ALONE BATCH, false, 0, 1, local);
  expect(ALONE BATCH "SLURM_STEP_ID=4294967290", false, 0, 1, local);
  expect(ALONE BATCH "SLURM_STEP_ID=0 SLURM_PTY_PORT=40000", false, 0, 1, local);
}

static void slurm_gives_a_host_and_a_port(void **state) {
  (void)state;
  expect(STEP "MASTER_PORT=29500", true, 3, 8, "10.77.0.1:29501");
  expect(STEP "MASTER_ADDR=10.77.0.9 MASTER_PORT=29500", true, 3, 8, "10.77.0.9:29501");
  assert_int_equal(find(STEP, true), mcclSuccess);
  assert_in_range(rendezvous.endpoint.port, 1024, 32767 - RENDEZVOUS_PORTS);
  assert_refused(find(STEP, false), "mccl keygen");
  assert_refused(find(STEP "SLURM_STEP_NODELIST=node[1", true), "not a list of hosts");
  assert_refused(find(BATCH "SLURM_NNODES=2", false), "srun did not start");

  static const char *const lists[][2] = {{"node7", "node7"},
                                         {"a,b[1-2]", "a"},
                                         {"node[07-12,15],gpu1", "node07"},
                                         {"r[2,4]-n[10-11].ib", "r2-n10.ib"}};
  char host[16];
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
    assert_true(slurm_first_host(lists[i][0], host, sizeof host));
    assert_string_equal(host, lists[i][1]);
  }
  assert_false(slurm_first_host("a-name-that-does-not-fit", host, sizeof host));
  assert_false(slurm_first_host("node]", host, sizeof host));
}

static void other_hosts_meet_after_the_master_port_with_a_key(void **state) {
  (void)state;
  expect(TORCHRUN "MASTER_ADDR=10.77.0.1", true, 1, 4, "10.77.0.1:29501");
  expect(TORCHRUN "MASTER_ADDR=fd77::1 MCCL_PORT_RANGE=47000-47009", true, 1, 4, "[fd77::1]:47000");
  assert_refused(find(TORCHRUN "MASTER_ADDR=10.77.0.1", false), "mccl keygen");
  assert_refused(find(SLURM "SLURM_NNODES=2", true), "MASTER_ADDR is not set");
  assert_refused(find("RANK=1 WORLD_SIZE=2 MASTER_ADDR=10.77.0.1", true), "MASTER_PORT");
  assert_refused(find(TORCHRUN "MASTER_ADDR=10.77.0.1:29500", true), "without a port");
  expect(SPREAD "MASTER_PORT=65532", true, 1, 4, "10.77.0.1:65533");
  assert_int_equal(rendezvous.port_count, 3);
}

/* To the resolver, "127.1" is a name for 127.0.0.1. */
static void a_master_that_resolves_to_loopback_listens_everywhere(void **state) {
  (void)state;
  expect(TORCHRUN "RANK=0 MASTER_ADDR=127.1 MCCL_SOCKET_IFNAME=lo", true, 0, 4, "127.0.0.1:29501");
  assert_true(rendezvous.everywhere);
  expect(TORCHRUN "MASTER_ADDR=127.1", false, 1, 4, "a local socket");
  assert_refused(find(TORCHRUN "MASTER_ADDR=127.1 LOCAL_WORLD_SIZE=2", false), "mccl keygen");
}

static void bad_variables_are_named(void **state) {
  (void)state;
  assert_refused(find("", false), "mccl run");
  assert_refused(find("RANK=1", false), "RANK is set but WORLD_SIZE is not");
  assert_refused(find("RANK=4 WORLD_SIZE=4", false), "RANK=4 is not below WORLD_SIZE=4");
  assert_refused(find("RANK=0 WORLD_SIZE=4097", false), "from 1 to 4096");
  assert_refused(find(TORCHRUN "MASTER_PORT=http", false), "MASTER_PORT=\"http\"");
}

static void a_key_is_the_same_however_it_was_saved(void **state) {
  (void)state;
  const char *forms[] = {HALF HALF, HALF HALF "\r\n", "\xef\xbb\xbf" HALF HALF "\n",
                         "\n  " HALF "\n00112233445566778899AABBCCDDEEFF\t\n\n"};
  struct secret clean, key;
  assert_int_equal(key_file_read(&clean, key_path), mcclSuccess);
  assert_memory_equal(clean.bytes + 14, "\xee\xff\x00\x11", 4);
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    assert_int_equal(key_file_parse(&key, forms[i], strlen(forms[i]), "k"), mcclSuccess);
    assert_memory_equal(&key, &clean, sizeof key);
  }
  const uint_least16_t wide[] = u"\ufeff" HALF HALF "\r\n";
  assert_int_equal(key_file_parse(&key, wide, sizeof wide - sizeof *wide, "k"), mcclSuccess);
  assert_memory_equal(&key, &clean, sizeof key);
}

static void a_weak_or_exposed_key_is_refused_with_the_fix(void **state) {
  (void)state;
  struct secret key;
  assert_refused(key_file_parse(&key, HALF, strlen(HALF), "k"), "too short: it has 32");
  assert_refused(key_file_parse(&key, HALF HALF "0", 65, "k"), "too long");
  assert_refused(key_file_parse(&key, "hunter2", 7, "k"), "mccl keygen");
  assert_refused(key_file_read(&key, "/"), "not a regular file");
  assert_refused(key_file_read(&key, "/no/such/key"), "No such file");
  assert_int_equal(chmod(key_path, 0644), 0);
  assert_refused(key_file_read(&key, key_path), "chmod 600");
  assert_int_equal(chmod(key_path, 0440), 0);
  assert_int_equal(key_file_read(&key, key_path), mcclSuccess);
}

static void another_version_is_named(void **state) {
  (void)state;
  struct hello ours = {.version = HELLO_VERSION}, theirs = {MCCL_VERSION(0, 1, 0), .rank = 3};
  assert_refused(
      hello_check(&theirs, &ours),
      "rank 3 (, pid 0) runs a build of MCCL with protocol version 1 (release 0.1), and rank 0");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(local_ranks_need_neither_key_nor_master),
      cmocka_unit_test(the_innermost_launcher_counts),
      cmocka_unit_test(jobs_on_one_host_meet_apart),
      cmocka_unit_test(a_job_is_named_by_its_port_its_id_and_the_launcher_of_its_ranks),
      cmocka_unit_test(a_job_of_one_inside_a_larger_one_is_refused),
      cmocka_unit_test(slurm_gives_a_host_and_a_port),
      cmocka_unit_test(other_hosts_meet_after_the_master_port_with_a_key),
      cmocka_unit_test(a_master_that_resolves_to_loopback_listens_everywhere),
      cmocka_unit_test(bad_variables_are_named),
      cmocka_unit_test(a_key_is_the_same_however_it_was_saved),
      cmocka_unit_test(a_weak_or_exposed_key_is_refused_with_the_fix),
      cmocka_unit_test(another_version_is_named),
  };
  return cmocka_run_group_tests(tests, make_key_file, remove_key_file);
}
