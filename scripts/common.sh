# shellcheck shell=bash
# Set-up steps that the scripts share. Each does nothing when its work is already done.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

BUILD_PACKAGES=(
  ca-certificates cmake g++ ninja-build pkg-config python3 python3-venv
  libdnnl-dev libfmt-dev libhwy-dev libopenmpi-dev libpcre2-dev libutf8proc-dev libxxhash-dev
  libhwloc-dev libyaml-cpp-dev libzstd-dev nlohmann-json3-dev openmpi-bin zlib1g-dev
)

say() { printf '==> %s\n' "$*" >&2; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
  install_packages "${BUILD_PACKAGES[@]}"
  # NCCL is not part of the CUDA toolkit, but NVIDIA's repository serves it beside the toolkit.
  if [[ -x $(command -v nvcc) || -x /usr/local/cuda/bin/nvcc ]] &&
    [[ ! -e /usr/include/nccl.h && ! -e /usr/local/cuda/include/nccl.h ]] &&
    apt-cache show libnccl-dev &>/dev/null; then
    install_packages libnccl-dev
  fi
}

# install_requirements NAME [PIP ARGUMENT]...: puts requirements/NAME.txt into .venv.
install_requirements() {
  local stamp=.venv/installed-$1 wanted
  wanted=$(cat requirements/*.txt | cksum)
  [[ -e $stamp && $(<"$stamp") == "$wanted" ]] && return 0
  say "Installing requirements/$1.txt into .venv"
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement "requirements/$1.txt" "${@:2}"
  echo "$wanted" >"$stamp"
}

# build FOLDER TARGET [CMAKE ARGUMENT]...
build() {
  local folder=$1 target=$2
  shift 2
  say "Building $target in $folder"
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING "$@"
  cmake --build "$folder" --target "$target" --parallel "$(nproc)" >&2
}
