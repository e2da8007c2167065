# Verbs on the kernel's soft-RoCE, in one boot of a QEMU guest.
can_boot() { [[ $(uname -m) == x86_64 ]] && grep -qs '^12\.' /etc/debian_version; }

if ! can_boot; then
  record skipped "the guest is made from Debian 12's packages for x86-64"
  return
fi
if ! can_install guest; then
  record skipped "installing QEMU needs root"
  return
fi
need build optional test guest
configure release
quietly cmake --build "$work/release" --parallel "$cores" --target guest_tests mccl_cli
RXE_TIMEOUT=600 check "soft-RoCE" scripts/rxe-guest tests/guest/run "$work/release/bin"
