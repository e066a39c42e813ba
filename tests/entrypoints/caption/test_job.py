# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import datetime
import json
from urllib.parse import quote

import pytest

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.credentials import (
    cell_without_credentials,
    without_credentials,
)
from vllm.entrypoints.caption.job.limits import with_roomy_images
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.job.spec import make_job
from vllm.entrypoints.caption.job.time_ranges import seconds_in, with_range

FILE = "https://host/a.mp4"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("https://me:pw@host/a.mp4#t=1", f"{FILE}#t=1"),
        (f"{FILE}?X-Amz-Date=1&versionId=7&X-Amz-Signature=s", f"{FILE}?versionId=7"),
        (f"{FILE}?AWSAccessKeyId=k&Signature=s&Expires=1", FILE),
        (f"{FILE}?X-Goog-Credential=k&X-Goog-Signature=s", FILE),
        (f"{FILE}?sv=1&sr=b&se=2&sig=s&snapshot=3", f"{FILE}?snapshot=3"),
        (f"{FILE}?q-ak=k&q-sign-time=1;2&q-header-list=host&q-signature=s", FILE),
        (f"{FILE}?X-Tos-Date=1&X-Tos-Credential=k&X-Tos-Signature=s", FILE),
        (f"{FILE}?AccessKeyId=k&Expires=1&x-obs-security-token=t&Signature=s", FILE),
        (f"{FILE}?temp_url_sig=s&temp_url_expires=1", FILE),
        (f"{FILE}?Authorization=s&auth_key=s&accessToken=s", FILE),
        (f"{FILE}?design=1&author=2&key=3&raw", f"{FILE}?design=1&author=2&key=3&raw"),
        (f"{FILE}?id=1&access_token=s&expires=2", f"{FILE}?id=1"),
        (f"{FILE}?sv=1&st=2&expires=3", f"{FILE}?sv=1&st=2&expires=3"),
        (
            "https://host/get?token=abc",
            "https://host/get?token=sha256-ba7816bf8f01cfea",
        ),
        ("https://host/@me/a.mp4", "https://host/@me/a.mp4"),
        ("/clips/a.mp4?token=1", "/clips/a.mp4?token=1"),
    ],
)
def test_only_credentials_leave_a_url(given, stored):
    assert without_credentials(given) == without_credentials(stored) == stored


@pytest.mark.parametrize(
    "cell",
    [
        *(
            3723.5,
            "3723.5",
            " 3723,5 ",
            "3723.5s",
            "62:03.5",
            "1:02:03.5",
            "01:02:03,500",
        ),
        *("0 days 01:02:03.500000", "3.7235e+03"),
        *(datetime.time(1, 2, 3, 500_000), datetime.timedelta(seconds=3723.5)),
    ],
)
def test_a_time_in_any_form(cell):
    assert seconds_in(cell) == 3723.5


def test_days_count_and_a_missing_value_is_an_empty_cell():
    assert seconds_in(str(datetime.timedelta(days=1, seconds=2))) == 86402
    assert {seconds_in(cell) for cell in ("NaN", "NA", " NaT")} == {None}


@pytest.mark.parametrize(
    "cell", ["-1", -1, "1,500", "1:75", "1:2:3:4", "inf", "2024-01-02", "2 days 5"]
)
def test_what_is_no_time(cell):
    with pytest.raises(ValueError, match="is not a time"):
        seconds_in(cell)


@pytest.mark.parametrize(
    ("given", "start", "end"),
    [
        ("npt:1:00,70", 60, 70),
        (",2.5", 0, 2.5),
        ("1%2C2", 1, 2),
        ("0:01:02.", 62, None),
    ],
)
def test_a_urls_range_is_read_as_a_server_reads_it(given, start, end):
    clip = with_range(Clip("a", f"{FILE}#t={given}"))
    assert (clip.path, clip.start, clip.end) == (FILE, start, end)


@pytest.mark.parametrize("given", ["3,2", "1:75", "soon", ""])
def test_a_range_that_a_server_would_refuse_is_refused(given):
    with pytest.raises(ValueError, match="time range"):
        with_range(Clip("a", f"{FILE}#t={given}"))


def test_questions_inherit_the_jobs_settings_and_model():
    questions = {"a": {"prompt": "Who?", "max_tokens": 8}}
    options = {"quantization": "fp8", "seed": 1}
    job = make_job(questions=questions, engine_options=options, fps=2, temperature=None)
    asked = job.with_model("m").asking("a")
    assert (job.prompt, asked.prompt, asked.model) == (
        "Describe this video.",
        "Who?",
        "m",
    )
    engine = {"quantization": "fp8"}
    assert asked.settings == {
        "max_tokens": 8,
        "temperature": 0,
        "fps": 2,
        "engine": engine,
    }


def test_the_users_own_limit_on_images_stays():
    given = {"media_io_kwargs": {"image": {"max_filesize_mb": 5}, "video": {"fps": 1}}}
    assert with_roomy_images(given) == given


SIGNED = "https://h/a.jpg?versionId=1&X-Amz-Expires=600&X-Amz-Signature=SECRET"
CLEAN = "https://h/a.jpg?versionId=1"


@pytest.mark.parametrize(
    ("cell", "stored"),
    [
        (json.dumps({"u": SIGNED}).replace("&", r"\u0026"), json.dumps({"u": CLEAN})),
        (json.dumps([SIGNED, 1]).replace("/", r"\/"), json.dumps([CLEAN, 1])),
        (json.dumps(json.dumps([SIGNED])), json.dumps(json.dumps([CLEAN]))),
        (SIGNED.replace("=", r"\u003d").replace("?", r"\u003F"), CLEAN),
        (f'<img src="{SIGNED.replace("&", "&amp;")}">', f'<img src="{CLEAN}">'),
        (
            f"https://r/?w=1&u={quote(SIGNED, '')}&h=2",
            f"https://r/?w=1&u={quote(CLEAN, '')}&h=2",
        ),
        (f"https://r/?u={SIGNED}", f"https://r/?u={CLEAN}"),
        (quote(SIGNED), quote(CLEAN, "")),
        (quote(quote(SIGNED, ""), ""), quote(quote(CLEAN, ""), "")),
        *(
            (mark.join([SIGNED, SIGNED]), mark.join([CLEAN, CLEAN]))
            for mark in ",;| \n"
        ),
        (
            "https://h/z.jpg?w=1,https://h/a.jpg?token=SECRET",
            "https://h/z.jpg?w=1,https://h/a.jpg",
        ),
        (f"['{SIGNED}','s3://me:SECRET@b/c']", f"['{CLEAN}','s3://b/c']"),
        (json.dumps(f"{SIGNED}\n{SIGNED}"), json.dumps(f"{CLEAN}\n{CLEAN}")),
        (SIGNED.removeprefix("https://h"), CLEAN.removeprefix("https://h")),
        ({SIGNED: [SIGNED]}, {CLEAN: [CLEAN]}),
    ],
)
def test_a_signature_leaves_a_cell_however_it_is_written(cell, stored):
    assert cell_without_credentials(cell) == cell_without_credentials(stored) == stored


@pytest.mark.parametrize(
    "cell",
    [
        "indoor/outdoor? 50% of x?y=1, me@host",
        r'{"u": "https:\/\/h\/a?x=1\u0026y=2"}',
        "https://h/a?u=https%3A%2F%2Fb%2Fc%3Fx%3D1&amp;y=2, https://h/b",
    ],
)
def test_a_cell_without_one_stays_as_it_is(cell):
    assert cell_without_credentials(cell) == cell


def test_a_signed_url_within_a_clips_url_is_not_stored():
    stored = without_credentials(f"https://proxy/get?u={quote(SIGNED, '')}")
    assert stored == f"https://proxy/get?u={quote(CLEAN, '')}"


@pytest.mark.parametrize(
    ("end", "duration", "real"),
    [(100, 5.48, 10), (None, 5.48, 10), (8, 3.48, 8), (8, 3.52, 8), (100, None, 100)],
)
def test_a_line_ends_where_its_piece_did(end, duration, real):
    clip = Clip("a", "/a", start=4.5, end=end)
    line = Record.of(
        make_job(), clip, caption="A", duration=duration, timestamps=[4.52]
    )
    assert (line.end, line.asked_range) == (real, None if real == end else [4.5, end])


@pytest.mark.parametrize("shard", ["https://h/s.tar?sig=1", "file:///s.tar"])
def test_a_range_of_bytes_is_a_member(shard):
    clip = with_range(Clip("a", f"{shard}#bytes=512-1023&t=1,2"))
    assert (clip.path, clip.start, clip.end) == (f"{shard}#bytes=512-1023", 1, 2)
    assert clip.stored_in == (shard.removeprefix("file://"), 512, 512)
