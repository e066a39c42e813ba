# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The front end must never leave out data that the engine does not have."""

import random
from types import SimpleNamespace

import pytest

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal.cache import LruKeyReplicatedReceiverCache
from vllm.multimodal.cache.confirmed import ConfirmedSenderCache
from vllm.multimodal.inputs import (
    MultiModalFeatureSpec,
    MultiModalKwargsItem,
    PlaceholderRange,
)
from vllm.utils.mem_constants import GiB_bytes


class Caches:
    def __init__(self):
        mm_config = MultiModalConfig(mm_processor_cache_gb=500 / GiB_bytes)
        config = SimpleNamespace(get_multimodal_config=lambda: mm_config)
        self.sender = ConfirmedSenderCache(config)
        self.engine = LruKeyReplicatedReceiverCache(config)

    def render(self, name):
        is_cached = self.sender.is_cached_item(name)
        item = None if is_cached else (MultiModalKwargsItem.dummy(100), [])
        data, _ = self.sender.get_and_update_item(item, name)
        return MultiModalFeatureSpec(data, "video", name, PlaceholderRange(0, 1))

    def send(self, feature):
        """Whether the data had to travel. The engine raises if it lacks it."""
        travels = feature.data is not None
        self.sender.confirm_sent([feature])
        self.engine.get_and_update_features([feature])
        return travels


def test_an_item_travels_until_it_has_been_sent_once():
    caches = Caches()
    refused = caches.render("a")
    again = caches.render("a")
    assert again.data is refused.data
    assert caches.send(again)
    assert not caches.send(caches.render("a"))


@pytest.mark.parametrize("seed", range(5))
def test_refused_requests_never_cause_drift(seed):
    caches, choice, saved = Caches(), random.Random(seed), 0
    for _ in range(2000):
        feature = caches.render(choice.choice("abcdefgh"))
        if choice.random() < 0.5:
            saved += not caches.send(feature)
    assert saved > 300


def test_data_that_is_never_sent_is_bounded():
    caches = Caches()
    for number in range(50):
        caches.render(str(number))
    assert len(caches.sender._unsent) == 5
