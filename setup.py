# SPDX-License-Identifier: Apache-2.0
"""Build vLLM from the pinned base's wheel and the patch series. Nothing is compiled."""

import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "tools"))

from base_release import BaseRelease, SeriesError  # noqa: E402
from build_backend import PLATFORM, assemble, package_metadata  # noqa: E402

SCRATCH = ".build/setuptools"
# An editable install puts this folder on the path.
EDITABLE = ".build/editable"
# A machine without a GPU compiles these on first use. The base's wheel lacks them.
CPU_KERNELS = ("csrc/core", "csrc/cpu")


class Assemble(build_py):
    def run(self) -> None:
        folder = ROOT / EDITABLE if self.editable_mode else Path(self.build_lib)
        assemble(ROOT, folder, link_ours=self.editable_mode)
        BaseRelease.pinned(ROOT).unpack(CPU_KERNELS, folder / "vllm/third_party")


class BaseTaggedWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return *BaseRelease.pinned(ROOT).python_and_abi_tags(), PLATFORM

    def run(self) -> None:
        # An interrupted build leaves files here, which would be packed too.
        shutil.rmtree(self.bdist_dir, ignore_errors=True)
        super().run()


class CompiledDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


try:
    for folder in (SCRATCH, f"{EDITABLE}/vllm"):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    setup(
        **package_metadata(ROOT),
        packages=["vllm"],
        package_dir={"": EDITABLE},
        distclass=CompiledDistribution,
        cmdclass={"build_py": Assemble, "bdist_wheel": BaseTaggedWheel},
        options={"build": {"build_base": SCRATCH}, "egg_info": {"egg_base": SCRATCH}},
    )
except SeriesError as error:
    sys.exit(f"error: {error}")
