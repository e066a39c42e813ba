# SPDX-License-Identifier: Apache-2.0
"""Run the base's own pre-commit hooks on the files that the series adds or edits.

The hooks, their settings and their scripts come from the pinned source release. They
run in a patched copy of it, with the tools of this environment, and need no network.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml
from base_release import BaseRelease, SeriesError
from patchset import git, read_series
from series_tree import clone_base

ROOT = Path(__file__).resolve().parents[1]
# The base's own line breaks this rule, and no patch tidies the base.
_BASE_FAULT = "vllm/model_executor/models/qwen2_5_omni_thinker.py:SIM102"
_RUFF = f"ruff check --output-format=concise --extend-per-file-ignores={_BASE_FAULT}"
# The base fetches these from other repositories. requirements/lint.txt has the tools.
_FETCHED_HOOKS = {
    "ruff-check": {"entry": _RUFF, "types": ["python"]},
    "ruff-format": {"entry": "ruff format --diff", "types": ["python"]},
    "typos": {"entry": "typos --force-exclude --format=brief", "types": ["text"]},
}
_LEFT_OUT = {
    # These judge the whole repository: one needs a tool that we do not install, and
    # the other looks for files that the source release lacks.
    "check-dead-code",
    "check-label-rules",
    # Which of vLLM's CI jobs runs a new test is settled in its pull request.
    "check-test-tethering",
}


def offline_config(config: dict[str, Any]) -> dict[str, Any]:
    """The base's configuration, cut down to the hooks that can run here."""
    hooks = []
    for repository in config["repos"]:
        for hook in repository["hooks"]:
            if (name := hook["id"]) in _FETCHED_HOOKS:
                hooks.append({"id": name, "name": name, **_FETCHED_HOOKS[name]})
            elif hook.get("language") == "python" and name not in _LEFT_OUT:
                hooks.append(hook)
    installed = {"language": "system", "additional_dependencies": [], "verbose": False}
    local = {"repo": "local", "hooks": [hook | installed for hook in hooks]}
    return config | {"repos": [local]}


def lint(root: Path, folder: Path) -> bool:
    """Whether the hooks pass. What they would rewrite is printed as a diff."""
    series = read_series(root)
    shutil.rmtree(folder, ignore_errors=True)
    clone_base(BaseRelease.pinned(root), folder)
    for patch in series:
        patch.apply(root, folder)
    paths = sorted({path for patch in series for path in patch.paths})
    git(folder, "add", "--force", "--", *paths)

    config = yaml.safe_load((folder / ".pre-commit-config.yaml").read_text())
    offline = folder / ".git/offline-hooks.yaml"
    offline.write_text(yaml.safe_dump(offline_config(config)))
    command = [sys.executable, "-m", "pre_commit", "run", f"--config={offline}"]
    command += ["--show-diff-on-failure", "--color=never", "--files", *paths]
    return subprocess.run(command, cwd=folder).returncode == 0


if __name__ == "__main__":
    try:
        sys.exit(0 if lint(ROOT, ROOT / ".build/lint") else 1)
    except SeriesError as error:
        sys.exit(f"error: {error}")
