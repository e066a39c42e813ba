# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Serve the metrics of all replicas as one page, each sample with its replica."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from .utils.unix_http import get

# Prometheus waits ten seconds, and one frozen replica must not hide the others.
_SECONDS = 5
_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def read_metrics(replica: Path) -> list[Metric] | None:
    """None if it does not answer."""
    status, page = get(replica, "/metrics", _SECONDS)
    if status != HTTPStatus.OK:
        return None
    return list(text_string_to_metric_families(page.decode()))


class _AllReplicas(Collector):
    def __init__(self, replicas: Sequence[Path]) -> None:
        self._replicas = replicas

    def collect(self) -> list[Metric]:
        with ThreadPoolExecutor(len(self._replicas)) as threads:
            pages = list(threads.map(read_metrics, self._replicas))
        up = GaugeMetricFamily(
            "vllm:replica_up", "Whether a replica gave its metrics.", labels=["replica"]
        )
        # The format wants all of a metric's samples together.
        families: dict[str, Metric] = {}
        for number, page in enumerate(pages):
            up.add_metric([label := str(number)], page is not None)
            for family in page or ():
                samples, family.samples = family.samples, []
                families.setdefault(family.name, family).samples += [
                    s._replace(labels=s.labels | {"replica": label}) for s in samples
                ]
        return [up, *families.values()]


def metrics_app(replicas: Sequence[Path]) -> web.Application:
    """`replicas` are sockets."""

    async def metrics(_: web.Request) -> web.Response:
        page = await asyncio.to_thread(generate_latest, _AllReplicas(replicas))
        return web.Response(body=page, headers={"Content-Type": _FORMAT})

    app = web.Application()
    app.router.add_get("/{path:.*}", metrics)
    return app
