# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file that cannot be read, or is no media, is refused with its cause."""

from multiprocessing.reduction import ForkingPickler

import pytest

from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.multimodal.media import MediaConnector


@pytest.mark.parametrize("modality", ["video", "image", "audio"])
@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("gone", FileNotFoundError, "No such file"),
        ("folder", IsADirectoryError, "Is a directory"),
        ("file/inside", NotADirectoryError, "Not a directory"),
        ("x" * 300, OSError, "too long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_is_a_400(tmp_path, modality, name, kind, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    with pytest.raises(kind) as caught:
        getattr(connector, f"fetch_{modality}")((tmp_path / name).as_uri())
    error = create_error_response(caught.value).error
    assert error.code == 400
    assert cause in error.message
    copy = ForkingPickler.loads(ForkingPickler.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))
