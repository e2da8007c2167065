# A user's build, installed and then moved, and programs outside the project that use it.
need build cxx python
prefix=$work/install/moved
outside=$PWD/tests/install

install_and_move() {
  rm -rf "$work/install"/{prefix,moved,outside,fetched}
  quietly cmake -S . -B "$work/install/build"
  quietly cmake --build "$work/install/build" --parallel "$cores"
  quietly cmake --install "$work/install/build" --prefix "$work/install/prefix"
  mv "$work/install/prefix" "$prefix"
}

# symbols_are_as_listed NM_ARGUMENT...
symbols_are_as_listed() {
  nm --defined-only --extern-only "$@" | awk 'NF == 3 { print $3 }' | LC_ALL=C sort |
    diff "$outside/symbols.txt" -
}

headers_stand_alone() {
  local header flags=(-Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$prefix/include")
  for header in "$prefix"/include/*.h; do
    cc -x c -std=c99 "${flags[@]}" "$header"
    c++ -x c++ -std=c++11 "${flags[@]}" "$header"
  done
}

run_ranks() { timeout 60 "$prefix/bin/mccl" run -n 2 "$@"; }

# outside_project_runs FOLDER CMAKE_ARGUMENT...
outside_project_runs() {
  quietly cmake -S "$outside" -B "$1" "${@:2}"
  quietly cmake --build "$1" --parallel "$cores"
  run_ranks "$1/with_shared"
  run_ranks "$1/with_static"
  run_ranks "$1/from_cxx"
}

fetched_project_runs() {
  git rev-parse HEAD >/dev/null 2>&1 || return 77
  outside_project_runs "$work/install/fetched" -DMCCL_GIT_URL="file://$PWD" \
    -DMCCL_GIT_TAG="$(git rev-parse HEAD)"
}

pkg_config_program_runs() {
  local flags
  read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs mccl)
  cc "$outside/program.c" -o "$work/install/program" "${flags[@]}"
  run_ranks "$work/install/program"
}

# A program of release 0.1 needs the library by this file name, and has that release's headers in it.
release_0_1_still_works() {
  local release=tests/compatibility/release_0_1 program=$work/install/release_0_1
  local link=(-L "$prefix/lib" -l:libmccl.so.0 "-Wl,-rpath,$prefix/lib")
  cc -I "$release/include" "$release"/program/*.c -o "$program" "${link[@]}"
  cc -I "$prefix/include" "$release"/program/*.c -o "$program-rebuilt" "${link[@]}"
  quietly python3 -B tests/compatibility/release_0_1_test.py "$prefix/bin/mccl" "$program"{,-rebuilt}
}

# as_rank RANK COMMAND: it must fail, and name both releases.
as_rank() {
  local said
  if said=$(RANK=$1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + $$ % 10000)) MCCL_TIMEOUT=20 \
    timeout 60 "$2" bench barrier 2>&1); then return 1; fi
  grep -E 'protocol version 1 \(release 0\.1\)|runs MCCL version .* 0\.1\.0' <<<"$said" ||
    { echo "$said" && return 1; }
}

release_0_1_is_refused() {
  local commit=dead8c1d38a4548cb281f0779f9a7b12a91663a2 old=$work/install/old rank
  git cat-file -e "$commit" 2>/dev/null || return 77
  mkdir -p "$old"
  git archive "$commit" | tar -x -C "$old"
  quietly cmake -S "$old" -B "$old/build" -DCMAKE_BUILD_TYPE=None -DMCCL_LTO=OFF
  quietly cmake --build "$old/build" --parallel "$cores" --target mccl_cli
  for rank in 0 1; do
    as_rank "$rank" "$old/build/bin/mccl" &
    as_rank $((1 - rank)) "$prefix/bin/mccl"
    wait $!
  done
}

install_and_move
check "exports of the shared library" symbols_are_as_listed --dynamic "$prefix/lib/libmccl.so.0"
check "exports of the static library" symbols_are_as_listed "$prefix/lib/libmccl.a"
check "one version" test "$("$prefix/bin/mccl" --version)" = \
  "mccl $(pkg-config --modversion "$prefix/lib/pkgconfig/mccl.pc")"
check "headers as C99 and C++11" headers_stand_alone
check find_package outside_project_runs "$work/install/outside" -DCMAKE_PREFIX_PATH="$prefix"
check pkg-config pkg_config_program_runs
check FetchContent fetched_project_runs
check "compatibility with release 0.1" release_0_1_still_works
check "ranks of release 0.1 are refused" release_0_1_is_refused
for transport in shm udp; do
  check "the installed command on $transport" quietly env MCCL_TRANSPORT=$transport \
    timeout 60 "$prefix/bin/mccl" bench all_reduce --ranks 3 -b 8 -e 4M -f 8 -n 2 -w 1
done
