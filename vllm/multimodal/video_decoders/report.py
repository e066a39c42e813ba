# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell the caller what is wrong with the stretch of a video that it asked for."""

from collections.abc import Iterator

from vllm.logger import init_logger
from vllm.utils.media_fragments import TimeRange

from ..loading.video_report import VideoReport, VideoWarning
from .planning.findings import Findings, Spans

logger = init_logger(__name__)


def _where(spans: Spans, wanted: TimeRange) -> str | None:
    starts, ends = spans.T.round(3)
    is_reached = (ends > wanted.start) | (starts >= wanted.start)
    spans = spans[is_reached & (starts < wanted.end)]
    if not spans.size:
        return None
    first, last = f"{spans.min():.2f} s", f"{spans.max():.2f} s"
    if first == last:
        return f"at {first}"
    return f"{'in places ' * (len(spans) > 1)}between {first} and {last}"


def _warnings(
    findings: Findings, duration: float, wanted: TimeRange, replaced: int
) -> Iterator[VideoWarning]:
    if findings.is_cut and round(duration, 3) <= wanted.end:
        message = f"The file is cut short. It has {duration:.2f} s of pictures."
        yield VideoWarning("cut_short", message)
    if where := _where(findings.damaged, wanted):
        yield VideoWarning("damaged", f"The pictures are damaged {where}.")
    if where := _where(findings.gaps, wanted):
        yield VideoWarning("gap", f"Pictures are missing {where}.")
    if replaced:
        message = f"Damage made {replaced} of the sampled frames give way to others."
        yield VideoWarning("replaced", message)


def make_report(
    findings: Findings, duration: float, wanted: TimeRange | None, replaced: int
) -> VideoReport:
    """`duration` is the whole file's. Each warning is logged too."""
    warnings = tuple(_warnings(findings, duration, wanted or TimeRange(), replaced))
    for warning in warnings:
        logger.warning("A video is faulty. %s", warning.message)
    return VideoReport(
        findings.track,
        findings.other_tracks,
        findings.chosen_by,
        warnings,
        findings.facts,
    )
