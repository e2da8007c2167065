# A user's build, installed and then moved out of the checkout, and outside programs that use it.
need build cxx compare
if can_install mpi; then need mpi; fi
elsewhere=$(mktemp -d)
trap 'rm -rf "$elsewhere"' EXIT
prefix=$elsewhere/moved
outside=$PWD/tests/install

install_and_move() {
  rm -rf "$work/install"/{prefix,outside,fetched}
  quietly cmake -S . -B "$work/install/build" -DMCCL_IPSEC_MB_DIR="$work/ipsec-mb"
  quietly cmake --build "$work/install/build" --parallel "$cores"
  quietly cmake --install "$work/install/build" --prefix "$work/install/prefix"
  mv "$work/install/prefix" "$prefix"
}

# job_runs TRANSPORT
job_runs() {
  quietly env --chdir / MCCL_TRANSPORT="$1" \
    timeout 60 "$prefix/bin/mccl" bench all_reduce --ranks 3 -b 8 -e 4M -f 8 -n 2 -w 1
}

# It is skipped if the build downloaded no intel-ipsec-mb.
own_cipher_is_loaded() {
  [[ -d $work/ipsec-mb/include ]] || return 77
  test -s "$prefix/lib/mccl/copyright"
  LD_DEBUG=libs "$prefix/bin/mccl" info 2>&1 | grep "calling init: $prefix/.*libIPSec_MB"
  "$prefix/bin/mccl" info | grep 'by intel-ipsec-mb 2'
}

# symbols_are_as_listed NM_ARGUMENT...
symbols_are_as_listed() {
  nm --defined-only --extern-only "$@" | awk 'NF == 3 { print $3 }' | LC_ALL=C sort |
    diff "$outside/symbols.txt" -
}

headers_stand_alone() {
  local header flags=(-Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$prefix/include")
  for header in "$prefix"/include/{,mccl/}*.h; do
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

# The same build is installed, and then has to do without its sources and its build folder.
fetched_install_runs() {
  local prefix=$elsewhere/fetched
  git rev-parse HEAD >/dev/null 2>&1 || return 77
  quietly cmake --install "$work/install/fetched" --prefix "$prefix"
  rm -rf "$work/install/fetched"
  job_runs shm
  job_runs udp
  pkg_config_program_runs
  if [[ -f $elsewhere/moved/lib/libmccl_mpi.so ]]; then
    test -f "$prefix/lib/libmccl_mpi.so"
    mpi_layer_runs
  fi
}

pkg_config_program_runs() {
  local flags
  read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs mccl)
  cc "$outside/program.c" -o "$work/install/program" "${flags[@]}"
  run_ranks "$work/install/program"
}

nccl_program_runs() {
  local compiler program=$work/install/nccl_program
  for compiler in "cc -x c" "c++ -x c++"; do
    $compiler -I "$prefix/include/mccl" "$outside/nccl_program.c" -o "$program" \
      -L "$prefix/lib" -lmccl "-Wl,-rpath,$prefix/lib"
    timeout 60 "$program"
  done
}

# It is skipped if the build found no MPI.
mpi_layer_runs() {
  [[ -f $prefix/lib/libmccl_mpi.so ]] || return 77
  mpicc -I . tests/mpi/awkward.c -o "$work/install/mpi_program"
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
    timeout 60 mpiexec -n 2 env LD_PRELOAD="$prefix/lib/libmccl_mpi.so" MCCL_DEBUG=info \
    "$work/install/mpi_program" one_sum 2>&1 | grep -c "MCCL took 1 " | grep -qx 2
}

# mpi_layer_is_skipped REASON CMAKE_ARGUMENT...
mpi_layer_is_skipped() {
  local said
  said=$(cmake -S . -B "$(mktemp -d -p "$elsewhere")" -DMCCL_FETCH_IPSEC_MB=OFF "${@:2}")
  grep "$1.*, so libmccl_mpi.so is skipped" <<<"$said"
}

mpicc_without_headers_is_passed_over() {
  printf '#!/bin/sh\necho cc -I%s/absent -lm\n' "$elsewhere" >"$elsewhere/mpicc"
  chmod +x "$elsewhere/mpicc"
  mpi_layer_is_skipped "lacks its headers" -DMPI_C_COMPILER="$elsewhere/mpicc"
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

# A barrier cannot be faster than the one-way delay, however idle the machine is.
job_runs_on_far_hosts() {
  [[ -w /dev/net/tun ]] && unshare --net --mount --pid --fork --mount-proc true || return 77
  timeout 60 scripts/hosts -d 20 -b "$prefix/bin/mccl" bench barrier -n 5 -w 1 -J - |
    python3 -c 'import json, sys
assert json.load(sys.stdin)["results"][0]["out_of_place"]["time_us"] > 7000'
}

install_and_move
check "exports of the shared library" symbols_are_as_listed --dynamic "$prefix/lib/libmccl.so.0"
check "exports of the static library" symbols_are_as_listed "$prefix/lib/libmccl.a"
check "one version" test "$("$prefix/bin/mccl" --version)" = \
  "mccl $(pkg-config --modversion "$prefix/lib/pkgconfig/mccl.pc")"
check "headers as C99 and C++11" headers_stand_alone
check find_package outside_project_runs "$work/install/outside" -DCMAKE_PREFIX_PATH="$prefix"
check pkg-config pkg_config_program_runs
check "a program for NCCL" nccl_program_runs
check "the MPI layer" mpi_layer_runs
check "a build without an MPI" mpi_layer_is_skipped "" -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
check "a build beside an mpicc without headers" mpicc_without_headers_is_passed_over
check FetchContent fetched_project_runs
check "an install from a git URL" fetched_install_runs
check "compatibility with release 0.1" release_0_1_still_works
check "ranks of release 0.1 are refused" release_0_1_is_refused
for checks in 0 1; do
  check "the installed simulator with -c $checks" quietly \
    timeout 60 "$prefix/bin/mccl" sim all_reduce --hosts 3 -e 4M -f 8 -c $checks
done
for transport in shm udp; do
  check "the installed command on $transport" job_runs $transport
done
check "the installed cipher library" own_cipher_is_loaded
check "the installed command on far hosts" job_runs_on_far_hosts
check "the manual's figures can be drawn" quietly \
  scripts/compare --load docs/figures.json --chart "$work/install/chart.svg"
