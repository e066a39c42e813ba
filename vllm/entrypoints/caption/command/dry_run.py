# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Say how large a job is and what it would ask, without an engine or a server."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from vllm.utils.url_secrets import without_secrets

from ..job.clip import Clip
from ..job.media import media_of
from ..job.sampling import Reservoir
from ..job.spec import CaptionJob
from ..pieces.survey import measure
from ..requests.chat import shown_request
from ..requests.questions import by_clip
from ..resuming.ledger import Ledger
from ..storage.files import open_clip

_MOST_OPENED = 200


def _total(
    clips: Reservoir[Clip],
    amount: Callable[[Clip], float],
    shown: Callable[[float], str],
    known: float = 0,
) -> str:
    """`known`, and the amounts of all the clips that `clips` was offered."""

    def tried(clip: Clip) -> float | None:
        try:
            return amount(clip)
        except (OSError, ValueError):
            return None

    with ThreadPoolExecutor(8) as pool:
        amounts = list(pool.map(tried, clips.items))
    text = shown(known + sum(filter(None, amounts)) * clips.seen / max(1, len(amounts)))
    if clips.seen > len(amounts):
        text = f"about {text}, going by {len(amounts)} files"
    if unread := amounts.count(None):
        text += f" ({unread} could not be read)"
    return text


def _size(clip: Clip) -> int:
    with open_clip(clip) as source:
        return len(source)


def describe(job: CaptionJob, inputs: Ledger, work: Ledger, sends_paths: bool) -> str:
    files, open_ended = Reservoir[Clip](_MOST_OPENED), Reservoir[Clip](_MOST_OPENED)
    paths, pieces, requests, seconds = set[int](), 0, 0, 0.0
    for clip, *others in by_clip(work.pending()):
        pieces, requests = pieces + 1, requests + 1 + len(others)
        if hash(clip.path) not in paths:
            paths.add(hash(clip.path))
            files.offer(clip)
        if clip.end is not None:
            seconds += clip.end - (clip.start or 0)
        elif media_of(clip.path, job.media) != "image":
            open_ended.offer(clip)

    def length(clip: Clip) -> float:
        return max(0, measure(clip, job.media)[0] - (clip.start or 0))

    figures = {
        "Clips": inputs.counts()[2],
        "Pieces": pieces,
        "Requests": requests,
        "Hours": _total(open_ended, length, lambda s: f"{s / 3600:,.3f}", seconds),
        "Bytes": _total(files, _size, lambda n: tqdm.format_sizeof(n, "B")),
    }
    if faulty := next(work.faulty(), None):
        rows = sum(1 for _ in by_clip(work.faulty()))
        figures["Bad rows"] = f"{rows}, such as: {faulty.fault}"
    lines = [f"{name}: {figure}" for name, figure in figures.items()]
    if first := next(work.pending(), None):
        request = shown_request(job, first, sends_paths)
        lines += ["First request:", json.dumps(request, indent=2, ensure_ascii=False)]
    return without_secrets("\n".join(lines))
