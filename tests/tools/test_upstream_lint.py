# SPDX-License-Identifier: Apache-2.0
"""The base's hooks, on a miniature base."""

from miniature import add_patch, edit
from upstream_lint import lint

CONFIG = """
repos:
- repo: https://example.invalid/ruff
  rev: v1
  hooks: [{id: ruff-check, args: [--fix]}, {id: needs-the-network}]
- repo: local
  hooks:
  - {id: words, name: words, language: python, files: ^vllm/, entry: python words.py}
  - {id: rust, name: rust, language: script, entry: missing.sh}
"""
WORDS = """import sys

paths = [path for path in sys.argv[1:] if "forbidden" in open(path).read()]
sys.exit(f"a forbidden word in {paths}" if paths else 0)
"""
RULES = '[lint]\nselect = ["T201"]\n'


def test_the_bases_rules_judge_our_files_and_our_edits(tree, tmp_path, capfd):
    files = {".pre-commit-config.yaml": CONFIG, "words.py": WORDS}
    add_patch(tree, "Hooks", files | {"ruff.toml": RULES})
    assert lint(tree.root, tmp_path / "lint")

    (tree.root / "vllm/extra.py").write_text("print(1)\n")
    edit(tree.root / "patches/0001-add-a-thing.patch", "'ours'", "'forbidden'")
    assert not lint(tree.root, tmp_path / "lint")
    output = capfd.readouterr().out
    assert "vllm/extra.py:1:1: T201" in output
    assert "a forbidden word in ['vllm/core.py']" in output
