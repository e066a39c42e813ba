# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finding pieces in the report, in Chromium."""

import json
import random
from collections import Counter, defaultdict

from playwright.sync_api import expect

from vllm.entrypoints.caption.outputs.report import writer

from .report_browser import browser as browser
from .report_browser import (
    counts,
    field,
    names,
    on_both_screens,
    piece,
    search,
    tick,
)
from .report_browser import report as report
from .samples import OUT

WORDS = ["man", "woman", "many", "red", "car", "dog", "walks", "park"]
REASONS = ["It is empty", "HTTP 404", "It has no video"]


def clips(count):
    """Two questions about each, in the order that they might finish."""
    lots, lines = random.Random(0), []
    for number in range(count):
        path = f"/dog/place/v{number}.mp4"
        place = "zoo" if number % 750 == 7 else lots.choice(["road", "home", "shop"])
        labels = {"place": place, "tags": lots.choices("xyz", k=2)}
        for question, answer in [
            ("what", {"caption": " ".join(lots.choices(WORDS, k=4))}),
            ("scene", {"caption": json.dumps(labels), "labels": labels}),
        ]:
            if number % 1000 == 500 and question == "what":
                answer = {"error": f"Frame {number} is lost"}
            elif number % 16 == 1 or lots.random() < 0.01:
                answer = {"error": REASONS[number % 3]}
            elif lots.random() < 0.03:
                answer["finish_reason"] = "length"
            line = {"id": f"{path}#q={question}", "path": path, "source_id": path}
            lines.append(line | {"question": question} | answer)
    lots.shuffle(lines)
    return lines


def read_clips():
    """The output as a few lines of a user's Python would read it."""
    found = defaultdict(lambda: {"words": "", "labels": {}, "errors": []})
    for line in map(json.loads, OUT.read_text().splitlines()):
        clip = found[line["source_id"]]
        clip["name"] = line["path"].rpartition("/")[2]
        if "error" in line:
            clip["errors"].append(line["error"])
        elif line["labels"]:
            clip["labels"] = line["labels"]
        else:
            clip["words"] = f" {line['caption']} "
    return list(found.values())


def as_shown(counter):
    return {value: f"{count:,}" for value, count in counter.items()}


@on_both_screens
def test_every_count_is_that_of_the_output(report, screen):
    page = report(clips(3000), screen)
    known = read_clips()
    results = ["captioned", "partly captioned", "failed"]
    totals = as_shown(Counter(results[len(clip["errors"])] for clip in known))
    assert counts(page, "Result") == totals
    parts = page.locator("#totals > *").all_inner_texts()
    assert parts == ["3,000 pieces", *(f"{totals[r]} {r}" for r in results)]
    failed = sum(len(clip["errors"]) for clip in known)
    assert (
        page.inner_text("#asked summary")
        == f"6,000 lines from m, of which {failed} failed"
    )
    reasons = Counter(e for clip in known for e in {*clip["errors"]} if e in REASONS)
    assert counts(page, "Failed because") == as_shown(reasons) | {
        "Frame … is lost": "3"
    }
    tags = Counter(tag for clip in known for tag in {*clip["labels"].get("tags", ())})
    assert counts(page, "scene.tags") == as_shown(tags)

    def matching(*phrases, places=(), tag=None):
        count = sum(
            all(f" {phrase} " in clip["words"] for phrase in phrases)
            and (not places or clip["labels"].get("place") in places)
            and (not tag or tag in clip["labels"].get("tags", ()))
            for clip in known
        )
        assert 0 < count < 3000
        return f"{count:,}"

    # "dog" is a folder too, and "place" is a folder and a key.
    assert search(page, "dog") == f"{matching('dog')} of 3,000 pieces"
    assert search(page, "place") == "0 of 3,000 pieces"
    assert (
        search(page, 'man "red car"') == f"{matching('man', 'red car')} of 3,000 pieces"
    )
    assert (
        search(page, "man home")
        == f"{matching('man', places=['home'])} of 3,000 pieces"
    )
    tick(page, "scene.place", "road")
    assert search(page, "man") == f"{matching('man', places=['road'])} of 3,000 pieces"
    tick(page, "scene.place", "shop")
    tick(page, "scene.tags", "x")
    both = matching("man", places=["road", "shop"], tag="x")
    expect(page.locator("#shown")).to_have_text(f"{both} of 3,000 pieces")
    home = f"{matching('man', places=['home'], tag='x')} of {matching(places=['home'])}"
    assert counts(page, "scene.place")["home"] == home

    chips = page.locator(".chip")
    ticked = ["scene.place: road", "scene.place: shop", "scene.tags: x"]
    assert chips.all_inner_texts() == ticked
    chips.nth(1).click()
    one = matching("man", places=["road"], tag="x")
    expect(page.locator("#shown")).to_have_text(f"{one} of 3,000 pieces")
    page.get_by_role("button", name="Clear all").click()
    expect(page.locator("#shown")).to_have_text("3,000 pieces")
    assert (
        not page.input_value("#search") and not page.locator("#counts :checked").count()
    )

    tick(page, "scene.place", "zoo")
    zoos = [clip["name"] for clip in known if clip["labels"].get("place") == "zoo"]
    assert sorted(names(page)) == sorted(zoos) and 0 < len(zoos) <= 4
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.viewport_size["width"] == page.evaluate("innerWidth")
    assert page.fetched == []


def test_words_in_any_script_and_ids(report):
    captions = {
        "a": "A man's café, by the Straße.",
        "b": "The woman left the CAFE\u0301\nearly; many stayed.",
        "c": "一个男人在骑iPhone牌自行车。",
        "d": "女の人がカメラを見る。ｶﾞｽ",
        "e": "남자가 걷는다. Мой ёж. Οδός.",
        "f": "Cafeteria: 40 km/h (c++) 🐕",
    }
    lines = [
        {"id": f"_{k}_", "path": "/x.mp4", "caption": t} for k, t in captions.items()
    ]
    speech = [{"start": 0, "end": 1, "text": t} for t in ("Mind the", "gap")]
    lines[0]["transcript"] = speech
    lines += [
        {"id": "_g_", "caption": "{}", "labels": {"man": ["red", "car"], "ok": True}},
        {"id": "Xy-9_k", "path": "/my films/Été 1.mp4", "caption": "z"},
        {"id": "_h_", "path": "/man/h.mp4", "error": "Cannot read /man/h.mp4"},
        piece("/r.mp4", 0, 3),
        piece("/r.mp4", 0, 3.5, id="/r.mp4#t=0,3.5#q=q", question="q"),
    ]
    page = report(lines)
    page.get_by_text("List", exact=True).click()
    for words, found in {
        "man": "_a_",
        "man*": "_a_ _b_",
        "cafe": "_a_ _b_",
        "CAFÉ strasse": "_a_",
        '"cafe early"': "_b_",
        "“early café”": "",
        '"the wom': "",
        "man’s": "_a_",
        "男人 自行车": "_c_",
        "iphone": "_c_",
        "女人": "",
        "カメラ ガス": "_d_",
        "カス": "",
        "남자 еж ΟΔΟΣ": "_e_",
        "мои": "",
        "km/h 🐕 (": "_f_",
        "[ \\ .* \u00ad*": "",
        '"mind the gap"': "_a_",
        "red car": "_g_",
        '"red car"': "",
        "true": "",
        "Xy-9_k": "Xy-9_k",
        "ete": "Xy-9_k",
        "films": "",
        "/my films/Été 1.mp4": "Xy-9_k",
        "cannot /man/": "_h_",
        "r.mp4": "r.mp4 r.mp4",
        "/r.mp4#t=0,3": "r.mp4",
        "/r.mp4#t=0,3.5#q=q": "r.mp4",
    }.items():
        search(page, words)
        assert sorted(names(page)) == found.split(), words
    search(page, "cafe 自行车*")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    search(page, "cafe")
    assert sorted(page.locator("mark").all_inner_texts()) == ["CAFE\u0301", "café"]


def test_every_value_and_piece_can_be_reached(report):
    lines = [{"caption": "x", "labels": f"v{n % 300}"} for n in range(500)]
    page = report(lines)
    box = field(page, "labels")
    assert len(counts(page, "labels")) == 8
    box.get_by_role("button", name="292 more values").click()
    assert len(counts(page, "labels")) == 208
    box.get_by_role("searchbox").fill("V299")
    assert counts(page, "labels") == {"v299": "1"}
    tick(page, "labels", "v299")
    assert names(page) == ["299"]
    page.get_by_role("button", name="Clear all").click()
    seen = names(page)
    while (next_page := page.get_by_role("button", name="Next page")).is_enabled():
        next_page.dispatch_event("click")
        seen += names(page)
    assert sorted(map(int, seen)) == list(range(500))


def test_beyond_its_size_the_page_says_so_and_keeps_totals_and_rare_values(
    report, monkeypatch
):
    assert writer.MOST_LINES >= 100_000
    monkeypatch.setattr(writer, "MOST_LINES", 100)
    lines = [piece(f"/{n // 10}.mp4", n % 10, n % 10 + 1) for n in range(1000)]
    for n in (5, 505, 995):
        lines[n] = piece(f"/{n // 10}.mp4", 5, 6, error="Rare")
    page = report(lines)
    assert counts(page, "Result") == {"captioned": "997", "failed": "3"}
    held = int(page.inner_text("#shown").split()[0])
    assert 100 <= held <= 103
    note = f"The output has 1,000 pieces, of which only these {held} are listed"
    expect(page.locator("#shown")).to_contain_text(note)
    assert page.locator(".count", has_text="10 pieces on this page").count() >= 9
    assert search(page, "rare").startswith(f"3 of {held} pieces")
    expect(page.locator("#shown")).to_contain_text(note)
