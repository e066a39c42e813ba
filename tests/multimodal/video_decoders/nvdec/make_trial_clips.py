# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Print `nvdec/trial_clips.py`, with clips that the ffmpeg command encodes.

They are stored because PyAV's own encoders lack some kinds, such as 10-bit VP9.
"""

import io
import subprocess
import textwrap

import av

# Each plane has its own slope, and moves its own way.
SOURCE = "nullsrc={}:r=25:d=0.16,geq='48+X/2+Y/3+8*N':'64+X-6*N':'200-Y+4*N'"
X265 = "info=0:log-level=none:bframes=2:b-adapt=0:qp=38"
ONE_GROUP = "-q:v 8 -bf 2 -sc_threshold 1000000000"
ENCODERS = {
    "h264": "libx264 -qp 38 -bf 2 -b_strategy 0 -bsf filter_units=remove_types=6",
    "hevc": f"libx265 -x265-params {X265}",
    "vp9": "libvpx-vp9 -crf 50 -b:v 0",
    # Film grain is added to a copy of each picture, which the driver must hand out.
    "av1": "libaom-av1 -crf 50 -aom-params film-grain-test=2",
    "mpeg1video": f"mpeg1video {ONE_GROUP}",
    "mpeg2video": f"mpeg2video {ONE_GROUP}",
    "mpeg4": "mpeg4 -q:v 31 -flags bitexact",
}
CONTAINERS = {"vp9": "ivf", "av1": "ivf", "mpeg4": "m4v"}
DEEP = ["yuv420p", "yuv420p10le", "yuv420p12le"]
FORMATS = {
    "h264": DEEP[:2],
    "hevc": DEEP + [name.replace("420", "444") for name in DEEP],
    "vp9": DEEP,
    "av1": DEEP[:2],
}
OPENING = """\
# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
\"""Four pictures of moving gradients, in each kind of stream that some NVDEC decodes.

tests/multimodal/video_decoders/nvdec/make_trial_clips.py prints this file. A clip is
its packets in hexadecimal, with a comma between them.
\"""

TRIAL_CLIPS = {"""


def packets_of(codec: str, pix_fmt: str) -> list[bytes]:
    # Within every card's range, and for most codecs not a whole number of blocks.
    source = SOURCE.format("176x160" if codec.endswith("video") else "168x152")
    command = f"ffmpeg -v error -f lavfi -i {source} -pix_fmt {pix_fmt}"
    command += f" -c:v {ENCODERS[codec]} -f {CONTAINERS.get(codec, codec)} -"
    with av.open(io.BytesIO(subprocess.check_output(command.split()))) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


if __name__ == "__main__":
    print(OPENING)
    for codec in ENCODERS:
        for pix_fmt in FORMATS.get(codec, DEEP[:1]):
            text = ",".join(packet.hex() for packet in packets_of(codec, pix_fmt))
            print(f'    ("{codec}", "{pix_fmt}"): (')
            print(*(f'        "{line}"' for line in textwrap.wrap(text, 78)), sep="\n")
            print("    ),")
    print("}")
