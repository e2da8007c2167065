# Format and static checks of all C, shell and Python.
need build optional test lint
if can_install mpi; then need mpi; fi

# files FIND_TEST...
files() {
  find . \( -path './build*' -o -path './.?*' ! -path './.ci*' \) -prune -o -type f \( "$@" \) -print |
    sort
}

shell_scripts() {
  files -name '*.sh'
  files -perm -u+x ! -name '*.*' | xargs awk 'FNR == 1 && /^#!.*sh$/ { print FILENAME }'
}

tidy() {
  configure release
  local chosen=(-name '*.c')
  grep -q mccl/mpi/ "$work/release/compile_commands.json" || chosen+=(! -path '*/mpi/*')
  files "${chosen[@]}" | xargs -P "$cores" -n 1 clang-tidy --quiet -p "$work/release" \
    --extra-arg="-I$PWD/include/mccl" \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
}

mapfile -t c_files < <(files -name '*.[ch]' -o -name '*.[ch]pp')
mapfile -t shell_files < <(shell_scripts)

check clang-format clang-format --dry-run --Werror "${c_files[@]}"
check layers scripts/check_layers.py
check shellcheck shellcheck --external-sources "${shell_files[@]}"

tools=$work/lint-tools
pip_environment "$tools" scripts/lint-requirements.txt
check ruff "$tools/bin/ruff" check --quiet .
check "ruff format" "$tools/bin/ruff" format --quiet --diff .
check mypy "$tools/bin/mypy"

check clang-tidy tidy
