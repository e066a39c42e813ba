# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Say how large a job is and what it would ask, without an engine or a server."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from tqdm import tqdm

from vllm.utils.url_secrets import without_secrets

from ..job import CaptionError
from ..job.clip import Clip
from ..job.media import media_of
from ..job.paths import split_part
from ..job.sampling import Reservoir
from ..job.spec import CaptionJob
from ..job.views import views_of
from ..pieces.survey import measure
from ..requests.chat import shown_request
from ..requests.questions import by_clip
from ..resuming.ledger import Ledger
from ..storage.files import open_clip, why_unreadable

_MOST_OPENED = 200


class _Total:
    """An amount over all the clips that `clips` was offered, going by those it kept."""

    def __init__(self, clips: Reservoir[Clip], amount: Callable[[Clip], float]) -> None:
        def tried(clip: Clip) -> float | Exception:
            try:
                return amount(clip)
            except (OSError, ValueError) as error:
                return error

        with ThreadPoolExecutor(8) as pool:
            amounts = list(pool.map(tried, clips.items))
        self._seen, self._opened = clips.seen, len(amounts)
        self._sum = sum(each for each in amounts if not isinstance(each, Exception))
        self.faults = [
            f"{clip.path}: {why_unreadable(each)}"
            for clip, each in zip(clips.items, amounts)
            if isinstance(each, Exception)
        ]

    @property
    def has_all_failed(self) -> bool:
        return len(self.faults) == self._opened

    def text(self, shown: Callable[[float], str], known: float = 0) -> str:
        text = shown(known + self._sum * self._seen / max(1, self._opened))
        if self._seen > self._opened:
            text = f"about {text}, going by {self._opened} files"
        return f"{text} ({len(self.faults)} could not be read)" if self.faults else text


def _size(clip: Clip) -> int:
    with open_clip(clip) as source:
        return len(source)


def dry_run(job: CaptionJob, inputs: Ledger, work: Ledger, sends_paths: bool) -> None:
    """Print the figures. Raises `CaptionError` after that if no input can be read."""
    files, open_ended = Reservoir[Clip](_MOST_OPENED), Reservoir[Clip](_MOST_OPENED)
    paths, pieces, requests, seconds = set[int](), 0, 0, 0.0
    for clip, *others in by_clip(work.pending()):
        pieces, requests = pieces + 1, requests + 1 + len(others)
        for view in views_of(clip).values():
            if (
                file := hash(split_part(view.path)[0] if clip.views else view.path)
            ) not in paths:
                paths.add(file)
                files.offer(view)
        if clip.end is not None:
            seconds += clip.end - (clip.start or 0)
        elif media_of(clip.path, job.media) != "image":
            open_ended.offer(clip)

    def length(clip: Clip) -> float:
        return max(0, measure(clip, job.media)[0] - (clip.start or 0))

    hours, sizes = _Total(open_ended, length), _Total(files, _size)
    figures = {
        "Clips": inputs.count_pending(),
        "Pieces": pieces,
        "Requests": requests,
        "Hours": hours.text(lambda s: f"{s / 3600:,.3f}", seconds),
        "Bytes": sizes.text(lambda n: tqdm.format_sizeof(n, "B")),
    }
    if faulty := next(work.faulty(), None):
        rows = sum(1 for _ in by_clip(work.faulty()))
        figures["Bad rows"] = f"{rows}, such as: {faulty.fault}"
    lines = [without_secrets(f"{name}: {figure}") for name, figure in figures.items()]
    # Recordings are split side by side, so their pieces are listed in any order.
    path = next((clip.path for clip in inputs.pending()), None)
    of_first = (clip for clip in work.pending() if clip.path == path)
    if first := next(chain(of_first, work.pending()), None):
        request = shown_request(job, first, sends_paths)
        lines += ["First request:", json.dumps(request, indent=2, ensure_ascii=False)]
    print("\n".join(lines))
    if sizes.has_all_failed or (open_ended.seen == pieces and hours.has_all_failed):
        causes = [*sizes.faults, *hours.faults, faulty and faulty.fault]
        # A shard of a small job may rightly have no clips at all.
        if causes[0]:
            raise CaptionError(f"No input can be read here. For one: {causes[0]}")
