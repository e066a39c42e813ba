# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An encrypted track is refused by name, and never decoded to noise."""

import av
import numpy as np
import pytest

from vllm.multimodal.media import AudioMediaIO

from .backends import ANY_FORMAT_BACKENDS

KEYS = dict.fromkeys(["encryption_key", "encryption_kid"], "0123" * 8)


@pytest.mark.parametrize("codec", ["aac", "libopus"])
@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
def test_an_encrypted_track_is_refused_as_such(backend, codec, tmp_path):
    path, muxing = tmp_path / "locked.mp4", {"encryption_scheme": "cenc-aes-ctr"}
    with av.open(path, "w", container_options=muxing | KEYS) as output:
        stream = output.add_stream(codec, 48000, layout="mono")
        tone = np.sin(np.arange(48000, dtype=np.float32) / 9)[None] / 2
        frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        frame.sample_rate = 48000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    loader = AudioMediaIO(audio_backend=backend)
    with pytest.raises(ValueError, match="it is encrypted"):
        loader.load_file(path)
    with pytest.raises(ValueError, match="it is encrypted"):
        loader.load_bytes(path.read_bytes())
