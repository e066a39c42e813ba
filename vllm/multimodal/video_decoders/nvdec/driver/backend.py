# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose a decoder by what the driver's parser reads in a clip's header."""

from vllm.multimodal.loading.fallbacks import BackendRefusal

from ...job import Job
from ..backend import Library
from ..capacity import Capacity
from ..checks import LAYOUTS, MPEG_CODECS, card_takes
from ..clip import DecoderChoice, is_long, payloads_of
from ..mpeg import check_mpeg_job
from .decoder import NvDecoder
from .loop import compiled_loop
from .parser import read_sequence


def _need_of(job: Job) -> Capacity:
    """What NVDEC says that the clip needs, if it reads the header as the index did."""
    format_ = job.index.format
    if format_.codec in MPEG_CODECS:
        check_mpeg_job(job)
    _, keyframe = next(payloads_of(job, job.runs[0]))
    sequence = read_sequence(format_.codec, keyframe)
    need = sequence.need
    # The index has the size of an AV1 sequence's largest picture. NVDEC goes by the
    # first picture, and by the size that it asks to be shown at.
    whole = (0, 0, format_.width, format_.height)
    is_resized = format_.codec == "av1" and sequence.area != whole
    if is_resized or (need.chroma, need.bit_depth) != LAYOUTS[format_.pix_fmt]:
        raise BackendRefusal("a sequence header that NVDEC reads in another way")
    return need


def choose(job: Job, slot_bytes: int, is_one_of_many: bool = False) -> DecoderChoice:
    """Which decoders can take the job, and what to build if none is kept.

    `is_one_of_many` is for a job that runs beside others of the same file.
    """
    need = _need_of(job)
    capacity = need.with_headroom(
        slot_bytes, card_takes, is_one_of_many or is_long(job)
    )
    return DecoderChoice(need, capacity, capacity.num_bytes)


DRIVER = Library("nvdec", compiled_loop, choose, NvDecoder)
