# Verbs on the kernel's soft-RoCE, in one boot of a QEMU guest, and a job on an emulated processor.
can_boot() { [[ $(uname -m) == x86_64 ]] && grep -qs '^12\.' /etc/debian_version; }

# Without XSAVE, CPUID still offers AVX, but its instructions raise SIGILL.
job_runs_with_avx_turned_off() {
  local mccl=$work/release/bin/mccl
  quietly env MCCL_TRANSPORT=udp MCCL_CIPHER=ipsec-mb timeout 120 "$mccl" run -n 2 \
    qemu-x86_64 -cpu max,-xsave "$mccl" bench all_reduce -b 8 -e 64K -f 64 -n 2 -w 1
}

if ! can_boot; then
  record skipped "the guest is made from Debian 12's packages for x86-64"
  return
fi
if ! can_install guest emulator; then
  record skipped "installing QEMU needs root"
  return
fi
need build optional test guest emulator
configure release
build_targets release guest_tests mccl_cli
RXE_TIMEOUT=600 check "soft-RoCE" scripts/rxe-guest tests/guest/run "$work/release/bin"
check "intel-ipsec-mb with AVX turned off" job_runs_with_avx_turned_off
