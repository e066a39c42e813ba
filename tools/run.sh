#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Run this checkout's `vllm`, setting up whatever it lacks.
# usage: tools/run.sh <vllm arguments>
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"

arguments=("$@")
# default FLAG [VALUE]: add an option unless the user gave it or its negation.
default() {
  local given
  for given in "${arguments[@]//_/-}"; do
    [[ ${given%%=*} == "$1" || $given == "--no-${1#--}" ]] && return
  done
  arguments+=("$@")
}

if ! has_gpu; then
  export VLLM_TARGET_DEVICE=cpu
  case "$*" in
  *--help* | *" -h"* | "" | -* | launch* | chat* | complete* | "bench media"*) ;;
  serve* | run-batch*)
    use_cpu_engine
    default --enforce-eager
    default --dtype float32
    [[ -n ${VLLM_CPU_KVCACHE_SPACE:-} ]] || default --kv-cache-memory-bytes 1000000000
    ;;
  caption*\ --server* | caption*\ --ray*) ;;
  *) use_cpu_engine ;;
  esac
fi
exec vllm "${arguments[@]}"
