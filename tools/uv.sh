#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Run uv: the one on PATH, or a private copy installed on first use.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Trust the machine's certificate store, as a package mirror may need.
export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}"
if command -v uv >/dev/null; then
  exec uv "$@"
fi
if [[ ! -x $CACHE/uv/bin/uv ]]; then
  need python3 command -v python3
  need python3-venv python3 -c 'import ensurepip'
  python3 -m venv --clear "$CACHE/uv"
  "$CACHE/uv/bin/pip" install -qq uv >&2
fi
exec "$CACHE/uv/bin/uv" "$@"
