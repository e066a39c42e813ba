#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Compile the base's AVX2 kernels with g++ alone (no CMake, oneDNN or libnuma), so that
# its engine runs without a GPU. Prints the library's path; the result is cached.
# Run it inside the environment, as tools/env.sh does.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

package() { python -c "import importlib.util as u; print(u.find_spec('$1').submodule_search_locations[0])"; }
torch=$(package torch)
key=$(cat "$ROOT/requirements/base.toml" "$torch/version.py" "${BASH_SOURCE[0]}" | sha256sum)
out=$CACHE/cpu-kernels-${key:0:12}
library=$out/_C_AVX2.abi3.so

build() {
  grep -qw avx2 /proc/cpuinfo || { echo "error: the CPU engine needs AVX2"; exit 1; }
  local headers sdist cpu=$out/work/csrc/cpu
  headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
  need g++ command -v g++
  need python3-dev test -f "$headers/Python.h"
  echo "Compiling the CPU kernels, once: about 6 minutes on 2 cores"

  sdist=$(cd "$ROOT/tools" && python -c '
import pathlib, base_release
print(base_release.BaseRelease.pinned(pathlib.Path("..")).fetch("sdist").resolve())')
  rm -rf "$out/work" && mkdir -p "$out/work" && cd "$out/work"
  tar -xf "$sdist" --strip-components=1 --wildcards '*/csrc'
  (cd "$cpu" && python generate_cpu_attn_dispatch.py)
  # Without the oneDNN registrations, Python falls back to torch's own linear.
  sed -i '/Helper function to release oneDNN handlers/,/^#endif/{/^#endif/!d}' "$cpu/torch_bindings.cpp"

  local flags=(
    -std=gnu++20 -O2 -DNDEBUG -w -fPIC -fopenmp -mf16c -mavx2
    -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2
    -DTORCH_EXTENSION_NAME=_C_AVX2 -DPy_LIMITED_API=3 -Icsrc -Icsrc/cpu
    -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include"
    -isystem "$headers"
  )
  echo '#include <torch/all.h>' >pch.h
  g++ "${flags[@]}" -x c++-header pch.h
  # Each compiler takes about 2 GiB.
  local jobs=$(($(awk '/MemAvailable/ {print $2}' /proc/meminfo) / 2500000 + 1))
  ((jobs < $(nproc))) || jobs=$(nproc)
  printf 'csrc/cpu/%s.cpp\n' cpu_attn torch_bindings sgl-kernels/fla cpu_fused_moe utils \
    spec_decode_utils cpu_isa mamba_cpu block_table input_batch activation layernorm \
    mla_decode pos_encoding dynamic_4bit_int_moe_cpu sampling_kernels fp8_quant \
    topk_topp_exact |
    xargs -n1 -P"${MAX_JOBS:-$jobs}" g++ "${flags[@]}" -include pch.h -c
  g++ -shared -fopenmp ./*.o -L"$torch/lib" -ltorch -ltorch_cpu -lc10 -o kernels.so
  mv kernels.so "$library"
  cd "$out" && rm -rf work
}

exec 9>"$out.lock"
flock 9
[[ -f $library ]] || build >&2
echo "$library"
