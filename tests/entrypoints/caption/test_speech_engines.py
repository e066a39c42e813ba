# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How the two engines divide a machine's GPUs."""

import json
from pathlib import Path

import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.runners.speech_engines import leaving_room, speech_runner
from vllm.entrypoints.launchers.video_defaults import Machine


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """A speech engine whose model has so many billion weights, by its file's header."""

    def make(weights=1, gib=80, gpus=1, options=None, beside=(), is_ray=False):
        count = weights * 10**9
        tensor = {"dtype": "F32", "shape": [count], "data_offsets": [0, 4 * count]}
        header = json.dumps(
            {"__metadata__": {"format": "pt"}, "weight": tensor}
        ).encode()
        size = len(header).to_bytes(8, "little")
        (tmp_path / "model.safetensors").write_bytes(size + header)
        machine = Machine(16, tuple(f"GPU-{n}" for n in range(gpus)), gib << 30, False)
        monkeypatch.setattr(Machine, "detect", lambda: machine)
        beside = None if beside is None else dict(beside)
        where = None, None, Path("log"), beside, is_ray
        return speech_runner(str(tmp_path), options or {}, *where)

    return make


@pytest.mark.parametrize(("weights", "gib"), [(1, 16), (2, 24), (1, 80), (9, 80)])
def test_both_fit_on_one_card(engine, weights, gib):
    speech = engine(weights, gib)
    left = leaving_room({}, speech)["gpu_memory_utilization"]
    assert speech.gpu_share + left == pytest.approx(0.92)
    assert 3e9 < speech.gpu_bytes - 2e9 * weights < 9e9


def test_the_captioning_engine_keeps_a_card_that_it_has_alone(engine):
    assert (
        leaving_room({}, engine(gpus=2)) == leaving_room({}, engine(beside=None)) == {}
    )
    assert leaving_room({}, engine(gpus=2, beside={"data_parallel_size": 2}))
    assert leaving_room({}, engine(gpus=2, is_ray=True))


def test_the_users_shares_stay_if_they_fit(engine):
    speech = engine(options={"gpu_memory_utilization": 0.3})
    assert leaving_room({}, speech) == {"gpu_memory_utilization": 0.62}
    assert leaving_room(own := {"gpu_memory_utilization": 0.5}, speech) == own
    with pytest.raises(CaptionError, match="leaves 0.62 for the other model"):
        leaving_room({"gpu_memory_utilization": 0.9}, speech)


def test_a_model_that_leaves_too_little_is_refused(engine):
    with pytest.raises(CaptionError, match="smaller speech model"):
        leaving_room({}, engine(weights=4, gib=16))


def test_a_misspelt_option_is_refused(engine):
    with pytest.raises(CaptionError, match="no option gpu_memory$"):
        engine(options={"gpu_memory": 0.3})
