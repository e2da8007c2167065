# A cross-build for 64-bit Arm, whose kernels and jobs run under QEMU.
export ARM_ROOT=$work/arm-root
mccl=$work/arm/bin/mccl
on_arm=(qemu-aarch64 -L /usr/aarch64-linux-gnu)

# apt gets lists of its own, so that the system needs no second architecture.
fetch_arm_libraries() {
  local state=$ARM_ROOT/apt
  mkdir -p "$state/lists/partial"
  local apt=(timeout 300 apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Dir::State::Status=/dev/null
    -o Debug::NoLocking=1)
  # One unreachable source makes this fail, though the others may have all that is needed.
  "${apt[@]}" update 2>/dev/null || true
  env --chdir "$state" "${apt[@]}" download '^lib(ssl3|uv1)(t64)?$' libcmocka0 \
    libssl-dev libuv1-dev libcmocka-dev libibverbs-dev
}

unpack_arm_libraries() {
  local archive
  download fetch_arm_libraries
  for archive in "$ARM_ROOT"/apt/*.deb; do dpkg-deb --extract "$archive" "$ARM_ROOT"; done
  touch "$ARM_ROOT/done"
}

# job TRANSPORT BENCH_ARGUMENT...: a checked run on three ranks.
job() {
  quietly env MCCL_TRANSPORT="$1" timeout 200 "${on_arm[@]}" "$mccl" run -n 3 \
    "${on_arm[@]}" "$mccl" bench "${@:2}" -b 8 -e 512K -f 256 -n 2 -w 1 -c 1
}

# Rank 0 runs on this processor, and rank 1 on Arm.
mixed_job() {
  local native=$work/release/bin/mccl
  # shellcheck disable=SC2016 # each rank's shell expands it
  quietly env MCCL_TRANSPORT=udp timeout 200 "$native" run -n 2 sh -c \
    'program=$1; [ "$RANK" = 0 ] || program=$2; shift 2; exec $program "$@"' sh \
    "$native" "${on_arm[*]} $mccl" bench all_reduce "$@" -b 8 -e 512K -f 256 -n 2 -w 1 -c 1
}

if [[ $(uname -m) != x86_64 ]] || ! grep -qsx ID=debian /etc/os-release; then
  record skipped "the cross-build is made from Debian's packages for x86-64"
  return
fi
if ! can_install cross emulator; then
  record skipped "installing the cross-compiler and QEMU needs root"
  return
fi
need build optional test cross emulator
[[ -e $ARM_ROOT/done ]] || unpack_arm_libraries

# The mixed jobs check the cipher. Its own test needs MADV_WIPEONFORK, which QEMU ignores.
tests=(reduce_test mx_test box_test)
configure arm --toolchain "$PWD/tests/arm/toolchain.cmake" -DMCCL_BUILD_EXAMPLES=OFF
build_targets arm mccl_cli mccl_sim "${tests[@]}"
check "the kernels use NEON" python3 -B tests/arm/check_neon.py "$work/arm/lib/libmccl.so"
run_named_tests arm "${tests[@]}"
check "a job on shared memory" job shm all_reduce
QEMU_PAGESIZE=65536 check "a job with pages of 64 KiB" job shm all_gather
check "a job on UDP" job udp all_reduce

configure release
build_targets release mccl_cli
check "x86-64 and Arm in one job" mixed_job -d bfloat16
check "x86-64 and Arm in one quantized job" mixed_job --wire mx6
