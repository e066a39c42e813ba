# SPDX-License-Identifier: Apache-2.0
"""Keep what the repository says of the base's version in step with its pins."""

import re
from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = (".md", ".py", ".sh", ".toml")
# Results say what they were measured on, and the changelog what each release was on.
_RECORDS = ("CHANGELOG.md", "benchmarks/media/results", "docs/benchmarking")
# Elsewhere, a line that ends so is a record too.
KEEP = "<!-- measured -->"


def _files(root: Path) -> Iterator[Path]:
    for top in sorted(root.glob("[!.]*")):
        for path in (top, *sorted(top.rglob("*"))):
            is_record = any(path.is_relative_to(root / name) for name in _RECORDS)
            if path.suffix in _SUFFIXES and path.is_file() and not is_record:
                yield path


def rewrite_version(root: Path, old: str, new: str) -> list[Path]:
    """Replace `old` with `new`, except in records. Returns the files that changed."""
    mention = re.compile(rf"(?<![\d.]){re.escape(old)}(?!\.?\d|.*{KEEP}$)", re.M)
    changed = []
    for path in _files(root):
        text = path.read_text("utf-8")
        if (rewritten := mention.sub(new, text)) != text:
            path.write_text(rewritten, "utf-8")
            changed.append(path.relative_to(root))
    return changed
