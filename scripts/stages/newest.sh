# The tests that depend on OpenSSL, libuv or intel-ipsec-mb, built against the newest of each.
libraries=$work/newest-libraries

get_openssl_and_libuv() {
  command -v micromamba >/dev/null || return
  echo "Installing with micromamba into $libraries: openssl libuv"
  quietly timeout 120 micromamba create -y -p "$libraries" -c conda-forge 'openssl>=4' 'libuv>=1.50'
}

# conda-forge lacks it. So unpack Debian stable's, from the mirror that this system already uses.
get_ipsec_mb() {
  local state=$libraries/apt mirror archive
  [[ $(uname -m) == x86_64 ]] && command -v apt-get >/dev/null || return
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  [[ $mirror ]] || return
  mkdir -p "$state/lists/partial"
  echo "deb $mirror stable main" >"$state/sources.list"
  local apt=(timeout 60 apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list"
    -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
    -o Dir::State::Status=/dev/null -o Debug::NoLocking=1)
  quietly "${apt[@]}" update || return
  (cd "$state" && quietly "${apt[@]}" download libipsec-mb-dev '^libipsec-mb[0-9]+$') || return
  for archive in "$state"/*.deb; do dpkg -x "$archive" "$state" || return; done
  cp -a "$state"/usr/include/intel-ipsec-mb.h "$libraries/include" &&
    cp -a "$state"/usr/lib/*/libIPSec_MB.so.* "$libraries/lib"
}

# The library is loaded at run time, and OpenSSL would silently take the place of one that fails.
ipsec_mb_carries_a_job() {
  grep 'define IMB_VERSION_STR' "$libraries/include/intel-ipsec-mb.h"
  quietly env MCCL_CIPHER=ipsec-mb MCCL_TRANSPORT=udp \
    timeout 60 "$work/newest/bin/mccl" bench all_reduce --ranks 3 -b 8 -e 4M -f 8 -n 2 -w 1
}

uses_new_libraries() {
  (($(ldd "$work/newest/lib/libmccl.so" | grep -cE "lib(ssl|crypto|uv)\.so.* => $libraries/") == 3))
}

need build optional test
rm -rf "$libraries"
if ! get_openssl_and_libuv; then
  record skipped "OpenSSL 4 and libuv 1.50 need micromamba and conda-forge"
  return
fi
has_ipsec_mb=true
get_ipsec_mb || has_ipsec_mb=false

tests=(aead_test handshake_test keys_test job_{bootstrap,dependencies,joining,process_end,seccomp}_test
  job_{standard_streams,versions}_test)
# Optimising the kernels would take most of the time.
configure newest -DCMAKE_PREFIX_PATH="$libraries" -DCMAKE_BUILD_TYPE=Debug -DMCCL_WITH_VERBS=OFF \
  -DCMAKE_C_FLAGS="-isystem $libraries/include"
quietly cmake --build "$work/newest" --parallel "$cores" --target mccl_cli "${tests[@]}"
check "the new OpenSSL and libuv are linked" uses_new_libraries
run_ctest newest --tests-regex "^($(IFS='|' && echo "${tests[*]}"))\$"
if $has_ipsec_mb; then
  check "the new intel-ipsec-mb" ipsec_mb_carries_a_job
else
  record skipped "the new intel-ipsec-mb needs x86-64 and a Debian mirror"
fi
