# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How large a decoder is built, so that it serves the clips that follow too."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from vllm.multimodal.gpu.cuvid import CHROMA_420, CHROMA_444
from vllm.utils.math_utils import round_up
from vllm.utils.mem_constants import MiB_bytes

# With these beyond a stream's references, NVDEC works ahead of the picture being read.
SPARE_SURFACES = 2
_USUAL_KINDS = (("h264", CHROMA_420, 8), ("hevc", CHROMA_420, 8))
# Enough for the references of most cameras and encoders.
_USUAL_SURFACES = 8 + SPARE_SURFACES
_USUAL_SIZES = ((1920, 1088), (1088, 1920), (1920, 1920), (2560, 1472), (1472, 2560))
_EITHER_WAY_UP = (1920, 1920)
# What a decoder takes beside its surfaces. On an H100, H.264 took up to 3 MiB, HEVC 33
# and VP9 49. AV1 has not been measured.
_OTHER_MIB = {"hevc": 36, "vp9": 56, "av1": 96}
_LEAST_OTHER_MIB = 8
_PAGE_BYTES = 2 * MiB_bytes


@dataclass(frozen=True)
class Capacity:
    """What a stream needs of a decoder, or the most that a decoder can take."""

    codec: str
    chroma: int
    bit_depth: int
    width: int
    height: int
    surfaces: int

    def covers(self, need: "Capacity") -> bool:
        """Whether a decoder can be reconfigured for `need`."""
        # A card's trial does not cover a change of size, and for AV1 we have run none.
        if self.codec == "av1":
            return self == need
        return (
            (self.codec, self.chroma, self.bit_depth)
            == (need.codec, need.chroma, need.bit_depth)
            and self.width >= need.width
            and self.height >= need.height
            and self.surfaces >= need.surfaces
        )

    @property
    def num_bytes(self) -> int:
        """An upper bound on the decoder's GPU memory."""
        pixels = round_up(self.width, 64) * round_up(self.height, 64)
        samples = pixels * 3 if self.chroma == CHROMA_444 else pixels * 3 // 2
        surface = round_up(samples * (1 if self.bit_depth == 8 else 2), _PAGE_BYTES)
        other = _OTHER_MIB.get(self.codec, _LEAST_OTHER_MIB) * MiB_bytes
        # One more is for the output, and one is a margin.
        return other + (self.surfaces + 2) * surface

    def with_headroom(
        self,
        slot_bytes: int,
        card_takes: Callable[["Capacity"], bool],
        is_one_of_many: bool = False,
    ) -> "Capacity":
        """What to build for this need. Two such decoders share a slot's memory.

        A square serves more of the clips that follow. Where one clip runs many
        decoders, it matters more that they all fit.
        """
        # A rarer kind gets no more than it needs, so that more kinds can be kept.
        if (self.codec, self.chroma, self.bit_depth) not in _USUAL_KINDS:
            return self
        surfaces = max(self.surfaces, _USUAL_SURFACES)
        sizes = _USUAL_SIZES if is_one_of_many else (_EITHER_WAY_UP, *_USUAL_SIZES)
        for width, height in sizes:
            roomy = replace(self, width=width, height=height, surfaces=surfaces)
            is_small = roomy.num_bytes <= slot_bytes // 2
            if roomy.covers(self) and is_small and card_takes(roomy):
                return roomy
        return self
