# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whether a job could have written a stored line, and so may go on from it."""

import os

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.credentials import is_same_but_for_tokens, without_credentials
from ..job.record import schema_digest
from ..job.spec import CaptionJob
from ..job.time_ranges import fragment
from ..job.transcripts import with_transcript
from ..outputs.briefs import Brief
from .views import other_cameras


def _other_job(job: CaptionJob, line: Brief) -> str | None:
    """Why `job` could not have written `line`, whatever its clips."""
    if line.model != job.model:
        return f"the model {line.model}, not {job.model}"
    if (media := line.media or "video") not in job.media:
        return f"--media {media}"
    if line.split != job.split:
        return f"{line.split or 'whole clips'}, not {job.split or 'whole clips'}"
    if line.speech_model != job.speech_model:
        old, new = (x.speech_model or "no model" for x in (line, job))
        return f"--transcribe with {old}, not {new}"
    if line.summarizes is not None or not job.asks(line.question):
        return None
    job = job.asking(line.question)
    if line.schema_sha256 != schema_digest(job.json_schema):
        name = line.question
        return f"another schema for {name}" if name else "another --json-schema"
    if line.system_prompt != job.system_prompt:
        return "another system prompt"
    return None


def other_file(line: Brief, clip: Clip) -> str:
    if line.views:
        return f"other files for the cameras of {line.id!r}"
    path = without_credentials(clip.path)
    now = "what its URL gives now" if path == line.path else path or "nothing"
    return f"{line.path} under the id {line.id!r}, not {now}"


def conflict_of(job: CaptionJob, line: Brief, clip: Clip | None) -> str | None:
    """Why `job` could not have written `line`. `clip` is the one with its id."""
    if conflict := _other_job(job, line):
        return conflict
    if clip and (conflict := other_cameras(line, clip)):
        return conflict
    path = without_credentials(clip.path) if clip else line.path
    if clip and os.path.basename(path) != os.path.basename(line.path):
        return other_file(line, clip)
    if clip and (clip.start, clip.end) != (times := line.times):
        old = fragment(replace(clip, start=times[0], end=times[1]))
        new = fragment(clip) or "the whole file"
        advice = "" if old else ". If the files are cut already, see --ignore-columns"
        return f"{old or 'the whole file'} under the id {line.id!r}, not {new}{advice}"
    prompt = job.prompt_for(clip) if clip else job.asking(line.question).prompt
    if clip and clip.prompt and line.transcript is not None:
        is_awaited = job.awaits_transcript(clip.question)
        prompt = with_transcript(prompt, line.transcript) if is_awaited else prompt
    is_jobs = line.prompt_source == "command" and job.asks(line.question)
    if (clip or is_jobs) and not is_same_but_for_tokens(line.prompt, prompt):
        return f"the prompt {line.prompt!r}, not {prompt!r}"
    return None
