#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Caption a clip with a real model, setting up whatever that needs.
# usage: tools/demo.sh [CLIP]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"

install_sample_clips
exec python "$ROOT/tools/demo.py" "$@"
