# SPDX-License-Identifier: Apache-2.0
"""Find shots beside PySceneDetect, in clips just as their makers published them.

docs/benchmarking/captioning.md says how to get the clips. shots.py says what it needs.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import scenedetect
from shots import ours, theirs

# Model-labelled before any finder ran, from sheets of every frame, or of every third
# frame for box.mp4 and vtest.avi.
CUTS: dict[str, list[int]] = {
    "Megamind.avi": [98, 154, 200],
    "Megamind_bugy.avi": [98, 154, 200],
    "box.mp4": [],
    "cityCC0.mpg": [116],
    "cockatoo.mp4": [],
    "cup.mp4": [],
    "oa4_launch.webm": [74],
    "realshort.mp4": [],
    "tree.avi": [],
    "vtest.avi": [],
}
# PySceneDetect allows no shorter first shot, and two clips open on a black frame.
FIRST_FRAME = 15
FINDERS = {
    "ours": partial(ours, backend="pyav"),
    "content": partial(theirs, detector=scenedetect.ContentDetector),
    "adaptive": partial(theirs, detector=scenedetect.AdaptiveDetector),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the clips, at any depth below it")
    folder = parser.parse_args().folder
    for name, cuts in CUTS.items():
        if not (path := next(folder.rglob(name), None)):
            parser.error(f"{folder} has no {name}")
        found = {
            finder: [cut for cut in find(path) if cut >= FIRST_FRAME]
            for finder, find in FINDERS.items()
        }
        print(json.dumps({"clip": name, "cuts": cuts} | found), flush=True)


if __name__ == "__main__":
    main()
