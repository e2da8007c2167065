/* What the table takes from the host: its file, the affinity mask and the quota. */
#include "tests/multi_tenant/fixture.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "engines/cores.h"

static char folder[64];

static int enter_folder(__attribute__((unused)) void **state) {
  snprintf(folder, sizeof folder, "/tmp/mccl-engines-test-XXXXXX");
  return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *at) {
  return remove(path);
}

static int remove_folder(__attribute__((unused)) void **state) {
  return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *path, const char *text) {
  char parent[128];
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
    mkdir(parent, 0700);
  }
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  assert_int_equal(write(fd, text, strlen(text)), strlen(text));
  close(fd);
}

static int fresh_table(void) {
  int fd;
  unlink("table");
  OK(table_file_open("table", &fd));
  return fd;
}

static void overwrite(int fd, size_t offset, uint64_t word) {
  assert_int_equal(pwrite(fd, &word, sizeof word, (off_t)offset), sizeof word);
}

TEST(tenants_that_open_one_path_share_its_engines) {
  struct table first = join_table(fresh_table(), 1);
  int fd;
  OK(table_file_open("table", &fd));
  struct table second = join_table(fd, 1);
  assert_true(table_claim(&first, 0));
  OK(table_sweep(&second));
  assert_false(table_claim(&second, 0));
}

TEST(a_damaged_table_is_refused) {
  int fd;
  const size_t places[] = {0, offsetof(struct table_file, slots[9].token),
                           offsetof(struct table_file, owners[700])};
  for (int i = 0; i < 6; i++) {
    overwrite(fresh_table(), places[i / 2], i % 2 ? 0 : 0x123456789);
    FAILS(table_file_open("table", &fd), mcclSystemError, "damaged");
  }
  for (off_t bytes = 0; bytes < 20000; bytes = 10 * bytes + 1) {
    assert_int_equal(ftruncate(fresh_table(), bytes), 0);
    assert_int_not_equal(table_file_open("table", &fd), mcclSuccess);
  }
  overwrite(fresh_table(), offsetof(struct table_file, version), 99);
  FAILS(table_file_open("table", &fd), mcclInvalidUsage, "version 99");
}

TEST(damage_to_a_table_in_use_is_reported) {
  int fd = fresh_table();
  struct table table = join_table(fd, 1);
  struct leases leases = {.table = &table};
  virtual_engine engine;
  OK(lease_acquire(&leases, 1, 0, &engine));
  overwrite(fd, offsetof(struct table_file, owners), 0);
  FAILS(lease_release(&leases, engine), mcclSystemError, "damaged");
  FAILS(lease_acquire(&leases, 1, 1, &engine), mcclSystemError, "damaged");
  unlink("table");
  FAILS(table_sweep(&table), mcclSystemError, "removed");
}

TEST(a_link_or_a_table_that_others_can_write_is_refused) {
  int fd = fresh_table();
  int other;
  assert_int_equal(symlink("table", "link"), 0);
  FAILS(table_file_open("link", &other), mcclSystemError, "own file");
  assert_int_equal(fchmod(fd, 0660), 0);
  FAILS(table_file_open("table", &other), mcclSystemError, "open to other users");
}

TEST(the_table_of_another_user_is_refused) {
  int fd = fresh_table();
  if (fchown(fd, geteuid() + 1, (gid_t)-1) != 0) skip();
  FAILS(table_file_open("table", &fd), mcclSystemError, "belongs to user");
}

TEST(a_tenant_gets_only_engines_in_its_affinity_mask) {
  struct engine_set all;
  OK(cores_usable(&all));
  for_each_engine(core, &all) {
    struct engine_set one = {0};
    set_add(&one, core);
    OK(cores_set_affinity(pthread_self(), &one));
    struct table table;
    int fd = private_table();
    OK(table_join(&table, fd, NULL));
    close(fd);
    struct leases leases = {.table = &table};
    virtual_engine engines[2];
    FAILS(lease_acquire(&leases, 2, 0, engines), mcclInvalidArgument, "allow 1");
    OK(lease_acquire(&leases, 1, 0, engines));
    assert_true(set_has(&table.held, core));
    table_leave(&table);
  }
  OK(cores_set_affinity(pthread_self(), &all));
}

static int engines_within_quota(void) {
  struct engine_set allowed = set_of_first(16);
  struct engine_set usable = cores_within_quota(&allowed, ".");
  return set_count(&usable);
}

TEST(the_tightest_quota_of_a_cgroup_and_those_above_it_holds) {
  assert_int_equal(engines_within_quota(), 16);
  write_file("proc/self/cgroup", "3:cpuset:/x\n2:cpuacct,cpu:/old/job\n0::/a/b\n");
  write_file("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  write_file("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "-1\n");
  write_file("sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
  assert_int_equal(engines_within_quota(), 16);
  write_file("sys/fs/cgroup/a/b/cpu.max", "800000 100000\n");
  assert_int_equal(engines_within_quota(), 8);
  write_file("sys/fs/cgroup/a/cpu.max", "350000 100000\n");
  assert_int_equal(engines_within_quota(), 3);
  write_file("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "20000\n");
  assert_int_equal(engines_within_quota(), 1);
}

TEST(tenants_under_one_quota_get_the_same_engines) {
  struct engine_set allowed = set_of_first(64);
  write_file("sys/fs/cgroup/a/cpu.max", "200000 100000\n");
  write_file("proc/self/cgroup", "0::/a/one\n");
  struct engine_set one = cores_within_quota(&allowed, ".");
  write_file("proc/self/cgroup", "0::/a/two\n");
  struct engine_set two = cores_within_quota(&allowed, ".");
  assert_int_equal(set_count(&one), 2);
  assert_memory_equal(&one, &two, sizeof one);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(tenants_that_open_one_path_share_its_engines),
      IN_FOLDER(a_damaged_table_is_refused),
      IN_FOLDER(damage_to_a_table_in_use_is_reported),
      IN_FOLDER(a_link_or_a_table_that_others_can_write_is_refused),
      IN_FOLDER(the_table_of_another_user_is_refused),
      IN_FOLDER(a_tenant_gets_only_engines_in_its_affinity_mask),
      IN_FOLDER(the_tightest_quota_of_a_cgroup_and_those_above_it_holds),
      IN_FOLDER(tenants_under_one_quota_get_the_same_engines)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
