# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read the media metrics as Prometheus would."""

import asyncio

from prometheus_client import REGISTRY

from vllm.multimodal.loading.metrics import media_metrics
from vllm.multimodal.media import MediaConnector
from vllm.v1.metrics.prometheus import unregister_vllm_metrics

from ..video_decoders.clips import data_url


def watch_metrics():
    """A function that tells how far a sample has moved since this call."""

    def samples():
        return {
            (s.name.removeprefix("vllm:media_"), *sorted(s.labels.items())): s.value
            for family in REGISTRY.collect()
            for s in family.samples
        }

    unregister_vllm_metrics()  # As the engine's logger does.
    media_metrics().register()
    before = samples()

    def of(name, **labels):
        key = (name, *sorted(labels.items()))
        return samples().get(key, 0) - before.get(key, 0)

    return of


def fetch(data, **options):
    url = data_url(data)
    connector = MediaConnector({"video": {"num_frames": 2, **options}})
    return asyncio.run(connector.fetch_video_async(url))
