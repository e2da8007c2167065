# The tests that depend on OpenSSL or libuv, built against the newest of each.
libraries=$work/newest-libraries

get_openssl_and_libuv() {
  command -v micromamba >/dev/null || return
  echo "Installing with micromamba into $libraries: openssl libuv"
  quietly timeout 120 micromamba create -y -p "$libraries" -c conda-forge 'openssl>=4' 'libuv>=1.50'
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

tests=(aead_test handshake_test keys_test job_{bootstrap,dependencies,joining,process_end,seccomp}_test
  job_{standard_streams,versions}_test)
# Optimising the kernels would take most of the time.
configure newest -DCMAKE_PREFIX_PATH="$libraries" -DCMAKE_BUILD_TYPE=Debug -DMCCL_WITH_VERBS=OFF \
  -DCMAKE_C_FLAGS="-isystem $libraries/include"
build_targets newest mccl_cli "${tests[@]}"
check "the new OpenSSL and libuv are linked" uses_new_libraries
run_named_tests newest "${tests[@]}"
