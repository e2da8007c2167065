# The PyTorch backend as a user gets it. The newest torch gets a plain wheel, which compiles the
# backend, and runs all tests. The oldest gets a wheel from scripts/wheel, and runs a part of them.
# TORCH_PYTHON names a Python that has torch already, to take the newest's place. The other packages
# are installed into its environment.
need build optional cxx test lint
folder=$work/torch
read -r oldest newest < <(sed -En \
  's/^OLDEST_TORCH, NEWEST_TORCH = \((.*), (.*)\), \((.*), (.*)\)$/\1.\2 \3.\4/p' \
  mccl/torch/mccl_torch/_build.py)
export XDG_CACHE_HOME=$folder/cache

# conda-forge has builds of torch for CPUs, but gets them later than PyPI, whose builds bring CUDA
# and take several gigabytes.
make_environment() {
  local version=$1 place=$folder/$1
  "$place/bin/python" -c 'import torch' 2>/dev/null && return
  rm -rf "$place"
  if micromamba create -y -p "$place" -c conda-forge python=3.13 pip "pytorch-cpu=$version" \
    &>"$place.log"; then
    echo "Installed with micromamba into $place: pytorch-cpu $version"
    return
  fi
  rm -rf "$place"
  need torch
  echo "Installing with pip into $place: torch $version"
  python3 -m venv "$place"
  download "$place/bin/python" -m pip install "torch==$version.*"
}

# install_package PYTHON WHEEL_OR_URL
install_package() { quietly "$1" -m pip install --force-reinstall --no-deps "$2"; }

# run_pytest NAME PYTHON ARGUMENT...
run_pytest() {
  check_suite "$1" "$folder/results.xml" "$2" -m pytest -q -n "$((cores > 4 ? 4 : cores))" \
    --junit-xml "$folder/results.xml" "${@:3}"
}

# The sources are checked as one unit, as they are compiled. The analyzer looks into included
# sources only if the unit has this name, and in its deep mode it spends minutes in torch's headers.
tidy_backend() {
  local unit=$folder/UnifiedSource.cpp includes
  printf '#include "%s" // NOLINT(bugprone-suspicious-include)\n' "$PWD"/mccl/torch/backend/*.cpp >"$unit"
  mapfile -t includes < <("$1" -c 'from mccl_torch._build import system_include_flags as flags
print(*flags(), sep="\n")')
  clang-tidy --quiet --config-file mccl/torch/backend/.clang-tidy "$unit" -- -std=c++20 -Iinclude \
    -fno-caret-diagnostics -Xclang -analyzer-config -Xclang mode=shallow \
    -D_Py_USE_GCC_BUILTIN_ATOMICS "${includes[@]}" # Python 3.13 misjudges clang 14 without this.
}

# git_install_runs PYTHON ITS_PROGRAMS: the last commit. It reuses the backend that was compiled.
git_install_runs() {
  local commit
  commit=$(git rev-parse HEAD 2>/dev/null) || return 77
  install_package "$1" "git+file://$PWD@$commit"
  quietly env --chdir / timeout 600 "$2/mccl" run -n 2 "$1" -c 'import torch, torch.distributed as dist
dist.init_process_group("mccl")
total = torch.ones(3)
dist.all_reduce(total)
assert total.tolist() == [2, 2, 2]
dist.destroy_process_group()'
}

test_newest() {
  local python=${TORCH_PYTHON:-$folder/$newest/bin/python} programs
  [[ ${TORCH_PYTHON:-} ]] || make_environment "$newest"
  download "$python" -m pip install -r tests/torch/requirements.txt
  download "$python" -m build --outdir "$folder/dist"
  install_package "$python" "$folder"/dist/*.whl

  # Each of these two keeps one core busy.
  check "clang-tidy on the backend" tidy_backend "$python" &
  check "the backend compiles without warnings" \
    env CXX="${CXX:-c++} -Wall -Wextra -Werror" "$python" -m mccl_torch build
  wait $!
  run_pytest "pytest with the newest torch" "$python"

  configure release
  build_targets release job_torchrun_test
  programs=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
  check "C programs under torchrun" env PATH="$programs:$PATH" "$work/release/bin/job_torchrun_test"
  check "the package from a git URL" git_install_runs "$python" "$programs"
}

test_oldest() {
  local python=$folder/$oldest/bin/python wheel
  make_environment "$oldest"
  download "$python" -m pip install -r tests/torch/requirements.txt
  wheel=$(scripts/wheel "$python" "$folder/dist")
  install_package "$python" "$wheel"
  run_pytest "pytest with torch $oldest" "$python" -k 'not udp' tests/torch/prebuilt_wheel.py \
    tests/torch/test_{async,gloo_behaviour,groups,hooks,operations,ops,recover,replace_gloo,torchft}.py
}

rm -rf "$folder/dist"
mkdir -p "$folder"
test_newest
test_oldest
