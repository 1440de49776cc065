# shellcheck shell=bash
# Shared by the scripts: moves to the top of the checkout and names the folder for downloaded tools.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
cd "$root" || exit

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Makes .tools. A linked git worktree shares the main checkout's, so that nothing is downloaded twice.
make_tools_folder() {
  local main
  if [[ ! -e $tools && -f .git ]]; then
    main=$(dirname "$(git rev-parse --path-format=absolute --git-common-dir)")
    mkdir -p "$main/.tools"
    ln -sfn "$main/.tools" "$tools"
  fi
  mkdir -p "$tools"
  tools=$(cd "$tools" && pwd -P)
}

# provide FOLDER INSTALLER PACKAGE...: fills .tools/FOLDER, unless it already holds just these packages.
provide() {
  local folder installer=$2
  make_tools_folder
  folder=$tools/$1
  shift 2
  (
    flock 9
    [[ -f $folder/packages && $(<"$folder/packages") == "$*" ]] && exit
    say "installing $* in $folder"
    rm -rf "$folder"
    "$installer" "$folder" "$@" && echo "$*" >"$folder/packages"
  ) 9>"$folder.lock"
}

from_pypi() {
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-deps --disable-pip-version-check --target "$@"
}

from_conda_forge() {
  have micromamba || die "micromamba is needed to install ${*:2}"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >/dev/null
}

# Debian 12's Vulkan headers are older than the extension. These go in $tools/headers/include.
need_headers() { provide headers from_conda_forge libvulkan-headers=1.4.341; }

# A library with the names that NVIDIA's driver exports, and no code. This names it in $driver_stub.
need_driver_stub() {
  provide driver-stub from_conda_forge cuda-driver-dev_linux-64=13.0.96
  export driver_stub=$tools/driver-stub/targets/x86_64-linux/lib/stubs/libcuda.so
}

# apt_install PACKAGE...: installs those that are missing, through sudo where that is needed.
apt_install() {
  local package missing=() as_root=()
  if ! have apt-get; then
    say "this system has no apt; make sure that it has the like of: $*"
    return
  fi
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    have sudo || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

target_folder() { cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'; }

# Builds the tool and the libraries, and names their folder in $release.
build_release() {
  cargo build --release --workspace --locked
  release=$(target_folder)/release
  export release
}
