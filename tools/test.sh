#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Run the checks, setting up whatever they lack.
# usage: tools/test.sh [lint | series | base | ours | slow | gpu] [pytest arguments]
#        tools/test.sh patches [FILE...] | touched [COMMIT]
# Without a stage it runs all but `patches` and `slow`, the GPU's only where there is one.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
cd "$ROOT"

when_changed test "$(cat requirements/{test,lint}.txt)" \
  install -r requirements/test.txt -r requirements/lint.txt
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 DO_NOT_TRACK=1
# Tests run side by side, so an engine's idle threads must not spin.
export OMP_WAIT_POLICY=PASSIVE
# The many fresh interpreters would each compile vLLM's source again.
unset PYTHONDONTWRITEBYTECODE

has_gpu() { [[ ${VLLM_TARGET_DEVICE:-} != cpu ]] && nvidia-smi -L &>/dev/null; }

# Compiles them if need be, so that no test does, and prints the library's path.
cpu_kernels() {
  need g++ command -v g++
  python -P -m vllm.platforms.jit_cpu.kernels | tail -1
}

# A tree that has only some of the patches does not choose the CPU by itself.
choose_cpu() {
  export VLLM_TARGET_DEVICE=cpu VLLM_CPU_OMP_THREADS_BIND=nobind CUDA_VISIBLE_DEVICES=-1
}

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

# conda-forge's MinIO checks signatures as S3 does. Without it, the tests start moto.
install_minio() {
  micromamba create -qy -p "$CACHE/minio" --override-channels -c conda-forge minio-server
}

# The cameras of the tests stream through MediaMTX. Without it, those tests skip.
install_mediamtx() {
  micromamba create -qy -p "$CACHE/mediamtx" --override-channels -c conda-forge mediamtx=1.17
}

prepare_our_tests() {
  prepare_tests
  need espeak-ng command -v espeak-ng
  need chromium command -v chromium
  PATH=$PATH:/usr/sbin nginx -v &>/dev/null || unpack_nginx
  if command -v micromamba >/dev/null; then
    [[ -x $CACHE/minio/bin/minio ]] || install_minio >&2 || true
    [[ -x $CACHE/mediamtx/bin/mediamtx ]] || install_mediamtx >&2 || true
    ln -sf "$CACHE/minio/bin/minio" "$CACHE/mediamtx/bin/mediamtx" "$VENV/bin/"
  fi
  cpu_kernels >/dev/null
  if has_gpu; then choose_cpu; fi
}

lint() {
  ruff check .
  ruff format --check .
  # Our modules import the base's, so they are checked where they are installed.
  local modules
  modules=$(find vllm -name '*.py' | sed 's/\.py$//; s|/__init__||; s|/|.|g; s/^/--module=/')
  mkdir -p .build/mypy && ln -sfn "$SITE/vllm" .build/mypy/vllm
  (cd .build/mypy && mypy --config-file "$ROOT/pyproject.toml" $modules)
  MYPYPATH=tools:tools/corpus mypy --cache-dir .build/mypy/.mypy_cache \
    setup.py tools/*.py tools/corpus/*.py benchmarks/media/*.py
  imports
  python tools/upstream_lint.py
}

# The base's modules are left empty, so that only our own imports are judged.
imports() (
  rm -rf .build/imports && mkdir -p .build/imports && cd .build/imports
  (cd "$SITE" && find vllm/{__init__.py,entrypoints,multimodal} -name '*.py') >modules
  xargs dirname <modules | sort -u | xargs mkdir -p && xargs touch <modules
  cp -r "$ROOT"/vllm/{entrypoints,multimodal} vllm/
  PYTHONPATH=. lint-imports --config "$ROOT/pyproject.toml" --no-cache
)

series() { python tools/series.py check; }

patches() (
  prepare_our_tests
  choose_cpu
  cp "$(cpu_kernels)" .build/_C_AVX2.abi3.so
  python tools/series.py test --for-machine patches/*-run-on-x86-without-triton.patch \
    --built .build/_C_AVX2.abi3.so --built "$SITE/vllm/_version.py" "$@"
)

# The change is what origin/main lacks, or else the last commit.
touched() {
  local since=${1:-$(git merge-base origin/main HEAD 2>/dev/null || echo HEAD)}
  if (($# == 0)) && git diff --quiet "$since"; then since=HEAD~; fi
  if git rev-parse -q --verify "$since" >/dev/null; then
    patches --since "$since" --minutes 3
  else
    echo "There is no commit $since to compare with, so no patch is run alone."
  fi
}

# The base's own tests for the modules that we touch, from the patched source tree.
base() (
  prepare_tests
  choose_cpu
  python tools/series.py check
  # With a library of its own, the tree gets the base's CPU platform and its defaults.
  cp "$(cpu_kernels)" .build/check/vllm/_C_AVX2.abi3.so
  cp "$SITE/vllm/_version.py" .build/check/vllm/
  local ours
  ours=$(sed -n 's|^Adds: \(tests/\)|--ignore=\1|p' patches/*.patch)
  cd .build/check
  PYTHONPATH=$ROOT/tools python -m pytest -q -p no:cacheprovider -p offline_pytest -W ignore \
    --tb=native --min-passed=1000 $(grep -v '^#' "$ROOT/tests/base_tests.txt") $ours "$@"
)

ours() (
  prepare_our_tests
  # Many tests wait for a server. The tests of one file stay together, and share it.
  (($#)) || set -- --numprocesses=3 --dist=loadfile --durations=10
  pytest -q -m 'not gpu and not slow_test' --timeout=900 "$@"
)

# Of two `-m` options, pytest takes the last.
slow() { ours -m 'slow_test and not gpu' "$@"; }

gpu() {
  has_gpu || { echo "error: the GPU tests need an NVIDIA GPU" >&2; exit 1; }
  prepare_tests
  pytest -q -m gpu "$@"
}

all() {
  local log=.build/stages.log status=0
  (prepare_our_tests)
  # The pipe carries nothing. Unlike `&`, it leaves both sides in reach of Ctrl-C.
  # The base's tests begin with the check of the series.
  { tools/test.sh lint && tools/test.sh base && tools/test.sh touched; } &>"$log" |
    tools/test.sh ours || status=$?
  cat "$log"
  ((status == 0)) || exit "$status"
  if has_gpu; then gpu; fi
}

case ${1:-all} in
lint | imports | series | patches | touched | base | ours | slow | gpu) "$@" ;;
all) all ;;
*) sed -n '4,6s/^# //p' "${BASH_SOURCE[0]}" >&2 && exit 2 ;;
esac
