#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Run the checks, setting up whatever they lack.
# usage: tools/test.sh [lint | series | base | ours | gpu] [pytest arguments]
# Without a stage it runs them all, the GPU's only where there is one.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
cd "$ROOT"

when_changed test "$(cat requirements/{test,lint}.txt)" \
  install -r requirements/test.txt -r requirements/lint.txt
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 DO_NOT_TRACK=1

prepare_tests() {
  need ffmpeg command -v ffmpeg
  install_sample_clips
}

# Debian's nginx, unpacked into .venv. Installing the package would start a service.
unpack_nginx() {
  local folder=$ROOT/.build/nginx lists
  rm -rf "$folder" && mkdir -p "$folder/lists/partial"
  lists=(-qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
  (cd "$folder" && apt-get "${lists[@]}" update && apt-get "${lists[@]}" download nginx &&
    dpkg-deb -x nginx_*.deb . && cp usr/sbin/nginx "$VENV/bin/") >&2 || true
  rm -rf "$folder"
  nginx -v &>/dev/null || { echo "error: the tests need nginx on PATH" >&2; exit 1; }
}

lint() {
  ruff check .
  ruff format --check .
  # Our modules import the base's, so they are checked where they are installed.
  local modules
  modules=$(find vllm -name '*.py' | sed 's/\.py$//; s|/__init__||; s|/|.|g; s/^/--module=/')
  mkdir -p .build/mypy && ln -sfn "$SITE/vllm" .build/mypy/vllm
  (cd .build/mypy && mypy --config-file "$ROOT/pyproject.toml" $modules)
  MYPYPATH=tools:tools/corpus mypy --cache-dir .build/mypy/tools \
    tools/*.py tools/corpus/*.py benchmarks/media/*.py
}

series() (
  use_cpu_engine
  python tools/series.py check
)

# The base's own tests for the modules that we touch, from the patched source tree.
base() (
  prepare_tests
  use_cpu_engine
  python tools/series.py check --no-imports
  cp "$SITE"/vllm/{_C_AVX2.abi3.so,_version.py} .build/check/vllm/
  cd .build/check
  PYTHONPATH=$ROOT/tools python -m pytest -q -p no:cacheprovider -p offline_pytest -W ignore \
    --tb=native --min-passed=1000 $(grep -v '^#' "$ROOT/tests/base_tests.txt") "$@"
)

ours() (
  prepare_tests
  need espeak-ng command -v espeak-ng
  PATH=$PATH:/usr/sbin nginx -v &>/dev/null || unpack_nginx
  use_cpu_engine
  pytest -q -m 'not gpu' "$@"
)

gpu() {
  has_gpu || { echo "error: the GPU tests need an NVIDIA GPU" >&2; exit 1; }
  prepare_tests
  pytest -q -m gpu "$@"
}

case ${1:-all} in
lint | series | base | ours | gpu) "$@" ;;
all)
  lint
  series
  base
  ours
  if has_gpu; then gpu; fi
  ;;
*) sed -n '4,5s/^# //p' "${BASH_SOURCE[0]}" >&2 && exit 2 ;;
esac
