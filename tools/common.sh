# SPDX-License-Identifier: Apache-2.0
# Sourced by the other scripts: paths, and installing system packages.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${VLLM_MEDIA_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vllm-media}
mkdir -p "$CACHE" "$ROOT/.build"
CACHE=$(cd "$CACHE" && pwd)

# need PACKAGE TEST...: unless TEST succeeds, install the Debian package or name it.
need() {
  local package=$1 as_root=()
  shift
  "$@" &>/dev/null && return
  ((EUID == 0)) || as_root=(sudo -n)
  if command -v apt-get >/dev/null && "${as_root[@]}" true 2>/dev/null; then
    echo "Installing $package" >&2
    "${as_root[@]}" apt-get -qq update >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends "$package" >&2 || true
  fi
  "$@" &>/dev/null && return
  echo "error: install the system package $package (Debian's name for it)" >&2
  exit 1
}
