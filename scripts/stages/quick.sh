# For use while you work: the unit tests, and a short checked job on each transport. It builds only
# what they need, in the folder of the release stage, which covers all of this and more.
need build optional test
configure release
mapfile -t unit_tests < <(find tests/unit -name '*_test.c' -exec basename {} .c \;)
build_targets release mccl_cli "${unit_tests[@]}"
run_named_tests release "${unit_tests[@]}"
for transport in shm udp; do
  check "all-reduce on $transport" quietly env MCCL_TRANSPORT=$transport \
    timeout 60 "$work/release/bin/mccl" bench all_reduce --ranks 3 -b 8 -e 4M -f 8 -n 2 -w 1
done
