#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Run this checkout's `vllm`, from a .venv that is brought up to date first.
# usage: tools/run.sh <vllm arguments>
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
exec vllm "$@"
