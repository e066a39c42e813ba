# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Streams as phones, cameras and recorders write them, which no encoder makes alone."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import regex as re

from ..prepare.hdr_signals import BT2020_LUMA, hdr_signal
from .clips import X265, encode, keeping_the_scheduler, picture, remux

FLV_HEAD = b"FLV\x01\x01\x00\x00\x00\x09\x00\x00\x00\x00"


@keeping_the_scheduler()
def hdr_clip(colours, transfer, codec="libx265", container="mp4", params="", **options):
    """A still clip, with a stripe of 32 pixels for each SDR colour."""
    red, _, blue = (signal := hdr_signal(colours, transfer)).T
    luma = signal @ BT2020_LUMA
    levels = (64 + 876 * luma, (blue - luma) / 1.8814, (red - luma) / 1.4746)
    options = {
        "color_trc": transfer,
        "color_primaries": "bt2020",
        "colorspace": "bt2020nc",
        "pixel_format": "yuv420p10le",
    } | options
    if codec == "libx265":
        options["x265-params"] = f"{X265}qp=4:{params}"
    file, size = io.BytesIO(), (32 * len(colours), 160)
    with av.open(file, "w", container) as output:
        pix_fmt = options.pop("pixel_format")
        stream = output.add_stream(codec, 25, options)
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        planes = np.rint([levels[0], 512 + 896 * levels[1], 512 + 896 * levels[2]])
        frame = av.VideoFrame(*size, "yuv444p10le")
        for plane, values in zip(frame.planes, planes):
            rows = np.frombuffer(plane, "u2").reshape(size[1], -1)
            rows[:, : size[0]] = np.repeat(values, 32)
        frame = frame.reformat(format=pix_fmt)
        for frame.pts in range(12):
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def filtered(data, description, container):
    """Copy packets through a bitstream filter."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container) as output:
        old = source.streams.video[0]
        new = output.add_stream_from_template(old, opaque=True)
        change = av.BitStreamFilterContext(description, old, new)
        for packet in source.demux(old):
            for changed in change.filter(packet if packet.size else None):
                changed.stream = new
                output.mux(changed)
    return file.getvalue()


def with_box(mp4, box, entry=b"avc1"):
    """Add a box to the sample entry of a file whose header comes last."""
    data, at = bytearray(mp4), mp4.rindex(b"moov")
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry):
        at = data.index(kind, at)
        (size,) = struct.unpack_from(">I", data, at - 4)
        struct.pack_into(">I", data, at - 4, size + len(box) + 4)
    end = at - 4 + size
    return bytes(data[:end] + (len(box) + 4).to_bytes(4) + box + data[end:])


def dolby_vision(codec, container, profile, compatibility):
    """An ordinary clip with Dolby Vision's record, which FFmpeg copies to Matroska."""
    record = bytes([1, 0, profile << 1, 0b1101, compatibility << 4]) + bytes(19)
    box = (b"dvcC" if profile < 8 else b"dvvC") + record
    mp4 = with_box(encode(codec, frames=6), box, b"av01" if codec == "av1" else b"hev1")
    return mp4 if container == "mp4" else remux(mp4, container)


def mp4_cropped(mp4, size, left, top, width, height):
    offsets = (2 * left + width - size[0], 2, 2 * top + height - size[1], 2)
    return with_box(mp4, b"clap" + struct.pack(">8i", width, 1, height, 1, *offsets))


def matroska_cropped(left, top, right, bottom):
    """The crop takes the place of the colour tags, which are as long or longer."""
    tags = dict.fromkeys(["colorspace", "color_primaries", "color_trc"], "bt709")
    data = encode(container="matroska", color_range="tv", **tags)
    at = data.index(b"\x55\xb0")
    end = at + 3 + (data[at + 2] & 127)
    crops = zip(b"\xcc\xbb\xdd\xaa", (left, top, right, bottom))
    crop = b"".join(bytes([0x54, kind, 0x81, value]) for kind, value in crops)
    spare = end - at - len(crop) - 2
    return data[:at] + crop + bytes([0xEC, 0x80 | spare, *[0] * spare]) + data[end:]


def flv_parts(**options):
    """The bodies of a clip's sequence header and of its pictures."""
    flv, at, bodies = encode(container="flv", **options), len(FLV_HEAD), []
    while at < len(flv):
        size = int.from_bytes(flv[at + 1 : at + 4])
        if flv[at] == 9:
            bodies.append(flv[at + 11 : at + 11 + size])
        at += size + 15
    return bodies[0], [body for body in bodies if body[1] == 1]


def flv_of(bodies, rate=25):
    """An FLV as a live server records it: no metadata, and headers where they came."""
    tags, count = [FLV_HEAD], 0
    for body in bodies:
        stamp = (count * 1000 // rate).to_bytes(3)
        tag = b"\x09" + len(body).to_bytes(3) + stamp + bytes(4) + body
        tags.append(tag + len(tag).to_bytes(4))
        count += body[1] == 1
    return b"".join(tags)


def falsely_stamped(data, container, packets):
    """The numbered `packets` are stamped in decode order, as a joined part's can be."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container) as output:
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
        everything = [packet for packet in source.demux(video=0) if packet.size]
        stamps = sorted(everything[number].pts for number in packets)
        for number, stamp in zip(packets, stamps):
            everything[number].pts = stamp
        for packet in everything:
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def _golomb(value):
    bits = f"{value + 1:b}"
    return "0" * (len(bits) - 1) + bits


def _packed(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unit(head, body):
    return bytes([head]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", body)


def _field_parameter_sets(width, height):
    """Main profile, with 8-bit frame numbers, at 50 fields a second (7.3.2, E.1)."""
    sps = f"{77:08b}{0:08b}{30:08b}" + "".join(map(_golomb, (0, 4, 0, 4, 2))) + "0"
    sps += _golomb(width // 16 - 1) + _golomb(height // 32 - 1) + "0010"
    sps += f"100001{1:032b}{50:032b}10010"
    pps = "1100111000111100"
    return _unit(0x67, _packed(sps + "1")), _unit(0x68, _packed(pps + "1"))


def _field(planes, order, parity):
    """One field of uncompressed macroblocks, the `order`th of its group (7.3.3)."""
    is_idr = order == 0
    bits = "1" + _golomb(7) + "1" + f"{order // 2:08b}1{parity}" + "1" * is_idr
    bits += f"{order:08b}" + ("00" if is_idr else "0") + "1" + _golomb(1)
    blocks = [
        plane[parity::2].reshape(-1, n, plane.shape[1] // n, n).swapaxes(1, 2)
        for plane, n in zip(planes, (16, 8, 8))
    ]
    body = b""
    for block in zip(*(b.reshape(-1, b.shape[-1] ** 2) for b in blocks)):
        body, bits = (
            body + _packed(bits + _golomb(25)) + b"".join(map(bytes, block)),
            "",
        )
    return _unit(0x65 if is_idr else 0x61, body + b"\x80")


def field_coded(container, count=20, is_paired=False, size=(96, 64)):
    """H.264 of field pictures (PAFF), which x264 cannot write, and its frames."""
    headers, (width, height) = _field_parameter_sets(*size), size
    packets, frames = [], []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(picture(number, *size)).reformat(
            format="yuv420p"
        )
        frames.append(frame.to_ndarray(format="rgb24"))
        luma, chroma = np.split(frame.to_ndarray(), [height])
        planes = [luma, *chroma.reshape(2, height // 2, width // 2)]
        for parity in range(2):
            order = number % 5 * 2 + parity
            timing = _unit(6, b"\1\1" + _packed(f"{1 + parity:04b}01") + b"\x80")
            units = [
                *headers[: 2 * (order == 0)],
                timing,
                _field(planes, order, parity),
            ]
            packets.append(b"\0\0\0\1".join([b"", b"\x09\x10", *units]))
    if container == "h264":
        return b"".join(packets), np.stack(frames)
    if is_paired:
        packets = [a + b for a, b in zip(packets[::2], packets[1::2])]
    file, rate = io.BytesIO(), 25 if is_paired else 50
    bare = av.open(io.BytesIO(b"".join(packets)))
    with bare, av.open(file, "w", container) as output:
        stream = output.add_stream_from_template(bare.streams[0], opaque=True)
        for number, payload in enumerate(packets):
            packet = av.Packet(payload)
            packet.pts = packet.dts = number
            packet.time_base, packet.duration = Fraction(1, rate), 1
            packet.is_keyframe, packet.stream = headers[0] in payload, stream
            output.mux(packet)
    return file.getvalue(), np.stack(frames)


def encrypted(**muxing):
    file = io.BytesIO()
    muxing |= dict.fromkeys(["encryption_key", "encryption_kid"], "0123" * 8)
    muxing["encryption_scheme"] = "cenc-aes-ctr"
    source = av.open(io.BytesIO(encode()))
    with source, av.open(file, "w", "mp4", container_options=muxing) as output:
        stream = output.add_stream_from_template(source.streams[0], opaque=True)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    return file.getvalue()
