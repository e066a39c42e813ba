# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compile vLLM's AVX2 kernels with a C++ compiler alone, and keep them in a cache.

vLLM's own CPU build also needs CMake, libnuma and a download of oneDNN. Without
oneDNN, linear layers use torch's own kernels.

`python -m vllm.platforms.jit_cpu.kernels` compiles them ahead of their first use, and
prints the library's path.
"""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import regex as re
import torch

import vllm
from vllm import envs
from vllm.utils.cpu_resource_utils import get_memory_node_info
from vllm.utils.mem_constants import GiB_bytes
from vllm.utils.torch_utils import available_cpu_count

_FOLDERS = ("core", "cpu")
_SUFFIXES = (".cpp", ".h", ".hpp", ".py")
_GENERATED = "cpu_attn_dispatch_generated.h"
# The sources of CMake's AVX2 target without oneDNN's, and the standalone runner's two.
# Those in one string are compiled as one, since torch's headers cost more than most of
# them do. The slowest come first, so that the cores finish together.
_UNITS = (
    "cpu_attn",
    (
        "cpu_fused_moe utils spec_decode_utils cpu_isa mamba_cpu block_table "
        "input_batch activation layernorm mla_decode pos_encoding "
        "dynamic_4bit_int_moe_cpu sampling_kernels fp8_quant"
    ),
    "sgl-kernels/fla",
    "torch_bindings",
    "topk_topp_exact",
)
_FLAGS = """
-std=gnu++20 -O2 -DNDEBUG -w -fPIC -fopenmp -mf16c -mavx2 -I. -Icpu
-DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2
""".split()  # noqa: SIM905
# What the copy of the source goes without: oneDNN's operators, and the Python module
# around the library, which would need Python's headers.
_CUTS = (
    (
        "cpu/torch_bindings.cpp",
        r"(?s)// Helper function to release oneDNN.*?(?=#endif)",
    ),
    ("cpu/torch_bindings.cpp", r"REGISTER_EXTENSION\(\w+\)"),
    ("core/registration.h", r"#include <Python.h>"),
)
_BYTES_PER_COMPILER = 2 * GiB_bytes
_TORCH = Path(torch.__file__).parent


class KernelBuildError(RuntimeError):
    """The CPU kernels cannot be compiled. The message says what to do."""


@dataclass(frozen=True)
class CpuKernels:
    """The library that `source`, a copy of vLLM's `csrc`, compiles to."""

    source: Path
    cache: Path

    @classmethod
    def of_this_install(cls) -> "CpuKernels":
        """A source tree has `csrc` beside the package, and a wheel has it inside."""
        package = Path(vllm.__file__).parent
        source = package.parent / "csrc"
        if not (source / "cpu/torch_bindings.cpp").is_file():
            source = package / "third_party/csrc"
        return cls(source, Path(envs.VLLM_CACHE_ROOT, "cpu_kernels"))

    def _files(self) -> list[Path]:
        found = (path for name in _FOLDERS for path in self.source.glob(f"{name}/**/*"))
        return sorted(
            path.relative_to(self.source)
            for path in found
            if path.suffix in _SUFFIXES and path.name != _GENERATED
        )

    @cached_property
    def library(self) -> Path:
        """Where it is kept. Installs with the same source and torch share it."""
        recipe = (_UNITS, _FLAGS, _CUTS, torch.__version__, platform.libc_ver())
        digest = hashlib.sha256(repr(recipe).encode())
        for path in self._files():
            digest.update(bytes(path) + (self.source / path).read_bytes())
        return self.cache / f"{digest.hexdigest()[:16]}.so"

    def build(self) -> Path:
        """Compile the library unless it is there. Other processes wait for this one."""
        if self.library.exists():
            return self.library
        compiler = self._check_requirements()
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            with self.library.with_suffix(".lock").open("w") as lock:
                # Not a log line, which the user's level or configuration could hide.
                print(
                    f"Compiling vLLM's CPU kernels into {self.cache}. This happens "
                    "once, and takes about 2 minutes on 2 cores.",
                    file=sys.stderr,
                    flush=True,
                )
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.library.exists():
                    self._compile(compiler, lock)
        except OSError as error:
            raise KernelBuildError(
                f"Cannot compile vLLM's CPU kernels in {self.cache}, which is under "
                f"VLLM_CACHE_ROOT: {error}"
            ) from error
        return self.library

    def _check_requirements(self) -> list[str]:
        """The compiler's command, if nothing that the build needs is missing."""
        compiler = shlex.split(os.getenv("CXX") or "g++")
        if not torch.cpu._is_avx2_supported():
            fault = "this CPU has no AVX2"
        elif shutil.which(compiler[0]) is None:
            fault = (
                f"the compiler {compiler[0]} is missing. Install g++ (on Debian and "
                "Ubuntu, `apt install g++`), or name a compiler in CXX"
            )
        elif not (self.source / "cpu/torch_bindings.cpp").is_file():
            fault = f"their source is missing from {self.source}. Install vLLM again"
        elif not (_TORCH / "include/ATen/ATen.h").is_file():
            fault = f"torch's headers are missing from {_TORCH}. Install torch again"
        else:
            return compiler
        raise KernelBuildError(
            f"To run on the CPU, vLLM must compile its kernels, but {fault}."
        )

    def _copy_source(self, work: Path) -> None:
        for path in self._files():
            (work / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.source / path, work / path)
        for name, pattern in _CUTS:
            text = re.sub(pattern, "", (work / name).read_text("utf-8"))
            (work / name).write_text(text, "utf-8")

    def _compile(self, compiler: list[str], lock: IO[str]) -> None:
        work = self.library.with_suffix("")
        headers = ("include", "include/torch/csrc/api/include")
        flags = [*_FLAGS, *(f"-isystem{_TORCH / name}" for name in headers)]

        def run(*command: str) -> None:
            # It holds the lock too, in case it outlives this process.
            done = subprocess.run(
                command, cwd=work, capture_output=True, pass_fds=[lock.fileno()]
            )
            if done.returncode:
                said = done.stderr.decode(errors="replace")[:3000]
                raise KernelBuildError(
                    f"Cannot compile vLLM's CPU kernels, which need g++ 12 or newer. "
                    f"{command[0]} ended with status {done.returncode}:\n{said}"
                )

        def compile_unit(unit: str) -> str:
            name = Path(unit.split()[0]).name
            lines = (f'#include "cpu/{part}.cpp"\n' for part in unit.split())
            (work / f"{name}.cpp").write_text("".join(lines))
            run(*compiler, *flags, "-c", f"{name}.cpp", "-o", f"{name}.o")
            return f"{name}.o"

        room = get_memory_node_info().available_memory // _BYTES_PER_COMPILER
        jobs = int(envs.MAX_JOBS or max(1, min(available_cpu_count(), room)))
        shutil.rmtree(work, ignore_errors=True)
        try:
            self._copy_source(work)
            run(sys.executable, "cpu/generate_cpu_attn_dispatch.py")
            with ThreadPoolExecutor(jobs) as pool:
                objects = list(pool.map(compile_unit, _UNITS))
            libraries = (f"-L{_TORCH / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10")
            # A source that a newer vLLM adds then fails here, and not in an engine.
            link = ("-shared", "-fopenmp", "-Wl,--no-undefined")
            run(*compiler, *link, *objects, *libraries, "-o", "kernels.so")
            (work / "kernels.so").replace(self.library)
        finally:
            shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    try:
        print(CpuKernels.of_this_install().build())
    except KernelBuildError as error:
        sys.exit(f"error: {error}")
