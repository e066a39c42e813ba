# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How large a decoder is built, so that it serves the clips that follow too."""

from dataclasses import dataclass, replace

from vllm.utils.mem_constants import MiB_bytes

from .cuvid import CHROMA_444

# With these beyond a stream's references, NVDEC works ahead of the picture being read.
SPARE_SURFACES = 2
# Enough for the references of most cameras and encoders.
_USUAL_SURFACES = 8 + SPARE_SURFACES
# A square serves upright clips too.
_USUAL_SIDES = (1920, 2560)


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
        samples = self.width * self.height * (3 if self.chroma == CHROMA_444 else 1.5)
        picture = samples * (1 if self.bit_depth == 8 else 2)
        return int(32 * MiB_bytes + 1.25 * (self.surfaces + 2) * picture)

    def with_headroom(self, slot_bytes: int) -> "Capacity":
        """What to build for this need. Two such decoders share a slot's memory."""
        surfaces = max(self.surfaces, _USUAL_SURFACES)
        for side in _USUAL_SIDES:
            roomy = replace(self, width=side, height=side, surfaces=surfaces)
            if roomy.covers(self) and roomy.num_bytes <= slot_bytes // 2:
                return roomy
        return self
