# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How much of a card decoding gets, on a server whose options do not say."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from vllm.utils.mem_constants import MiB_bytes

from . import decoder_memory

# For each decoder, a lease for 4K and room for about ten clips that await the engine.
_MIB_PER_DECODER = 256
# The lease of the largest JPEG that nvJPEG is given.
_IMAGE_MIB = 512


@dataclass(frozen=True)
class DefaultShare:
    """What each API process may take of its GPU, or why it gets nothing."""

    decoders: int = 0
    """For how many video decoders of 4K there is memory."""
    decodes_images: bool = False
    pool_mib: int = 0
    arena_mib: int = 0
    cause: str = ""
    """Why it is no more, as a clause for the log."""

    @property
    def modalities(self) -> frozenset[str]:
        has = {"video": self.decoders, "image": self.decodes_images}
        return frozenset(name for name in has if has[name])

    @property
    def num_bytes(self) -> int:
        if not self.modalities:
            return 0
        return (
            decoder_memory.CONTEXT_BYTES
            + decoder_memory.TORCH_KERNELS_BYTES
            + self.decoders * decoder_memory.slot_bytes()
            + self.decodes_images * decoder_memory.JPEG_DECODER_BYTES
            + (self.pool_mib + self.arena_mib) * MiB_bytes
        )


def _shares(decoders: int, images: bool, arena: bool) -> Iterator[DefaultShare]:
    """From all that is of use down to the least that works."""
    for count in range(decoders, 0, -1):
        pool = max(count * _MIB_PER_DECODER // 2, _IMAGE_MIB)
        yield DefaultShare(
            count, images, pool, arena * max(count, 2) * _MIB_PER_DECODER
        )
    if images and not decoders:
        yield DefaultShare(0, True, 2 * _IMAGE_MIB, arena * 2 * _IMAGE_MIB)
    yield DefaultShare(min(decoders, 1), images, _IMAGE_MIB)
    if decoders:
        yield DefaultShare(1, False, _MIB_PER_DECODER)


def share_within(
    num_bytes: int, decoders: int, modalities: Collection[str], arena: bool
) -> DefaultShare | None:
    """The largest share of at most `num_bytes`, with no more than is asked for."""
    shares = _shares(decoders * ("video" in modalities), "image" in modalities, arena)
    return next((s for s in shares if 0 < s.num_bytes <= num_bytes), None)
