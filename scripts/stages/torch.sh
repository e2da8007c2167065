# The PyTorch backend as a user gets it: an sdist, a wheel made from that, and pytest on the result.
# TORCH_PYTHON names a Python that has torch already, to try another version; the rest is installed
# into its environment.
need build optional cxx
folder=$work/torch
python=${TORCH_PYTHON:-$folder/env/bin/python}

# conda-forge has a build of torch for CPUs. PyPI's brings CUDA, and is several gigabytes.
make_environment() {
  rm -rf "$folder/env"
  if command -v micromamba >/dev/null; then
    echo "Installing with micromamba into $folder/env: pytorch-cpu"
    quietly micromamba create -y -p "$folder/env" -c conda-forge python=3.13 pip \
      pytorch-cpu=2.14 && return
    rm -rf "$folder/env"
  fi
  need torch
  echo "Installing with pip into $folder/env: torch"
  python3 -m venv "$folder/env"
  quietly "$python" -m pip install 'torch==2.14.*'
}

mkdir -p "$folder"
[[ ${TORCH_PYTHON:-} ]] || "$python" -c 'import torch' 2>/dev/null || make_environment
quietly "$python" -m pip install -r tests/torch/requirements.txt

rm -rf "$folder/dist"
quietly "$python" -m build --outdir "$folder/dist"
quietly "$python" -m pip install --force-reinstall --no-deps "$folder"/dist/*.whl

export XDG_CACHE_HOME=$folder/cache
check "the backend compiles without warnings" \
  env CXX="${CXX:-c++} -Wall -Wextra -Werror" "$python" -m mccl_torch build
check_suite pytest "$folder/results.xml" \
  "$python" -m pytest -q -n "$((cores > 4 ? 4 : cores))" --junit-xml "$folder/results.xml"

# C programs under this environment's torchrun.
need test
configure release
quietly cmake --build "$work/release" --parallel "$cores" --target job_torchrun_test
programs=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
check "torchrun --no-python" env PATH="$programs:$PATH" "$work/release/bin/job_torchrun_test"
