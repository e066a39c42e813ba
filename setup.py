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

from base_release import SeriesError  # noqa: E402
from build_backend import PLATFORM, assemble, package_metadata  # noqa: E402

SCRATCH = ".build/setuptools"
# An editable install puts this folder on the path.
EDITABLE = ".build/editable"


class Assemble(build_py):
    def run(self) -> None:
        if self.editable_mode:
            assemble(ROOT, ROOT / EDITABLE, link_ours=True)
        else:
            assemble(ROOT, Path(self.build_lib))


class BaseTaggedWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "cp311", "abi3", PLATFORM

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
