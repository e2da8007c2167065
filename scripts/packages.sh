# shellcheck shell=bash
# Sourced from the project's root. `need GROUP...` gets what is missing of those groups in
# packages.txt: with apt as root or through sudo, and otherwise by unpacking it under build-packages.

unpacked=$PWD/build-packages

is_present() {
  local package=${1%%=*} command=
  [[ $1 != *=* ]] || command=${1#*=}
  [[ $command ]] && command -v "$command" >/dev/null && return
  [[ -e $unpacked/done/$package ]] && return
  dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed
}

missing_packages() {
  local group entries entry
  while read -r group entries; do
    [[ " $* " == *" $group "* ]] || continue
    for entry in $entries; do
      [[ $entry != libipsec-mb* || $(uname -m) == x86_64 ]] || continue
      is_present "$entry" || echo "${entry%%=*}"
    done
  done <scripts/packages.txt | sort -u
}

# install_packages "SUDO OR NOTHING" PACKAGE...
install_packages() {
  local apt=(${1:+"$1"} env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  shift
  # One unreachable source makes this fail, though the others may have all that is needed.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# extend_search_paths USR TRIPLET
extend_search_paths() {
  local usr=$1 triplet=$2
  local libraries=$usr/lib/$triplet:$usr/lib:$unpacked/lib/$triplet
  export PATH=$usr/bin:$unpacked/bin:$PATH:$usr/sbin:$unpacked/sbin
  export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LDFLAGS="-Wl,-rpath,$libraries${LDFLAGS:+ $LDFLAGS}"
  export C_INCLUDE_PATH=$usr/include:$usr/include/$triplet${C_INCLUDE_PATH:+:$C_INCLUDE_PATH}
  export PKG_CONFIG_PATH=$usr/lib/$triplet/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  export CMAKE_PREFIX_PATH=$usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

# Called again whenever more has been unpacked.
use_unpacked_packages() {
  local usr=$unpacked/usr triplet
  [[ -d $usr ]] || return 0
  triplet=$(uname -m)-linux-gnu
  [[ :$PATH: == *:$usr/bin:* ]] || extend_search_paths "$usr" "$triplet"
  if [[ -e $usr/include/stdlib.h ]]; then
    # Clang looks here for the start-up objects. C++'s headers must come before the C library's.
    export COMPILER_PATH=$usr/lib/$triplet
    CPLUS_INCLUDE_PATH=$(printf %s: "$usr"/include/c++/*)$C_INCLUDE_PATH
    export CPLUS_INCLUDE_PATH
  fi
  if [[ -e $usr/bin/git ]]; then
    export GIT_EXEC_PATH=$usr/lib/git-core GIT_TEMPLATE_DIR=$usr/share/git-core/templates
  fi
  [[ ! -e $unpacked/certificates.pem ]] || export PIP_CERT=${PIP_CERT:-$unpacked/certificates.pem}
}

# A package's links point at files of other packages, which may be here or in the system.
fix_links() {
  local link target
  while IFS= read -r -d '' link; do
    target=$(readlink "$link")
    [[ $target == /* ]] || target=$(realpath -ms "$(dirname "${link#"$unpacked"}")/$target")
    if [[ -e $unpacked$target ]]; then target=$unpacked$target; fi
    ln -sfn "$target" "$link"
  done < <(find "$unpacked" -xtype l -print0)
}

# Makes the links that installation would have made, and removes absolute paths from linker scripts.
fix_compiler() {
  local bin=$unpacked/usr/bin script path
  [[ ! -e $bin/gcc ]] || ln -sf gcc "$bin/cc"
  [[ ! -e $bin/g++ ]] || ln -sf g++ "$bin/c++"
  for script in "$unpacked"/usr/lib/*/lib[cm].so; do
    [[ -f $script ]] || continue
    while read -r path; do
      [[ ! -e $unpacked$path ]] || sed -i "s| $path | ${path##*/} |" "$script"
    done < <(grep -oE '/(usr/)?lib[^ ]+' "$script")
  done
}

# Installation would have made this variant of OpenBLAS the default.
fix_openblas() {
  local variant
  for variant in "$unpacked"/usr/lib/*/openblas-pthread; do
    [[ -f $variant/pkgconfig/openblas.pc ]] || continue
    mkdir -p "$variant/../pkgconfig"
    sed "s|=/usr|=$unpacked/usr|" "$variant/pkgconfig/openblas.pc" >"$variant/../pkgconfig/openblas.pc"
  done
}

# pip needs the CA certificates in one file, which their package makes only on installation.
fix_certificates() {
  local folder=$unpacked/usr/share/ca-certificates
  [[ ! -d $folder ]] || cat "$folder"/*/*.crt >"$unpacked/certificates.pem"
}

# apt only downloads here, with lists and a cache of its own, so it needs no privilege.
unpack_packages() {
  local state=$unpacked/apt archive marker
  mkdir -p "$state"/{lists,archives}/partial "$unpacked/done"
  local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
    -o "Dir::Cache::Archives=$state/archives" -o Debug::NoLocking=1)
  "${apt[@]}" update 2>/dev/null || true
  "${apt[@]}" install -y --download-only --no-install-recommends "$@" >/dev/null || return
  for archive in "$state"/archives/*.deb; do
    marker=$unpacked/done/$(dpkg-deb --field "$archive" Package)
    [[ -e $marker ]] || dpkg-deb --extract "$archive" "$unpacked" || return
    touch "$marker"
  done
  fix_links
  fix_compiler
  fix_openblas
  fix_certificates
  use_unpacked_packages
}

can_sudo() {
  command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

# can_install GROUP...: for programs that do not work when they are merely unpacked.
can_install() { [[ -z $(missing_packages "$@") ]] || ((EUID == 0)) || can_sudo; }

need() {
  local missing
  use_unpacked_packages
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0

  echo "Debian packages that are needed and missing: ${missing[*]}"
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. If the next step fails, install its own versions of them."
  elif ((EUID == 0)); then
    echo "Installing them and their dependencies with apt-get"
    install_packages "" "${missing[@]}"
  elif can_sudo; then
    echo "Installing them and their dependencies with sudo apt-get"
    install_packages sudo "${missing[@]}"
  else
    echo "Unpacking them and their dependencies into $unpacked, which needs no privilege"
    unpack_packages "${missing[@]}"
  fi || {
    echo "Could not get the packages. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  }
}
