# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import ctypes
import io
import platform

import av
import pytest

from .clips import encode

M_PERTURB = -6


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallopt")
@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("frames", [1, 2, 3])
def test_a_short_clip_does_not_depend_on_what_memory_held(codec, frames):
    mallopt = ctypes.CDLL(None).mallopt
    # New memory is filled with 0xFE, which Matroska's muxer refuses as a time.
    mallopt(M_PERTURB, 0x01)
    try:
        data = encode.__wrapped__(codec, "matroska", frames)
    finally:
        mallopt(M_PERTURB, 0)

    with av.open(io.BytesIO(data)) as file:
        times = [frame.time for frame in file.decode(video=0)]
    assert times == pytest.approx([number / 25 for number in range(frames)])
