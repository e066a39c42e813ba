# SPDX-License-Identifier: Apache-2.0
"""Compare `vllm caption` on the fleet with the rate of the server that it starts.

The command is paused while its engine starts and takes plain requests. Both
rates cover a whole run, from a warm, idle server.
"""

import asyncio
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import caption_setup as setup
import psutil
from serving import request_for

from vllm.platforms import current_platform


async def plain_rate(socket: str, clips: list[Path]) -> float:
    connector = aiohttp.UnixConnector(socket, limit=64, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:

        async def ask(clip: Path) -> None:
            url = "http://localhost/v1/chat/completions"
            async with session.post(url, json=request_for(clip)) as reply:
                if not reply.ok:
                    sys.exit(f"error: {await reply.text()}")

        start = time.perf_counter()
        await asyncio.gather(*map(ask, clips))
        return len(clips) / (time.perf_counter() - start)


def main(scratch: Path) -> None:
    args, engine = setup.parse(__doc__, clips=216)
    setup.make_model(args.model, model := scratch / "model")
    setup.make_copies(args.clip, args.clips, scratch / "clips")
    output = args.output.with_suffix(".jsonl")
    log = output.with_suffix(".jsonl.log")
    for stale in (output, log):
        stale.unlink(missing_ok=True)

    command = ["caption", scratch / "clips", "-o", output, "--model", model]
    with setup.running(
        *command, *setup.REQUEST, "--max-inflight=64", *engine
    ) as process:

        def servers() -> list[psutil.Process]:
            return list(filter(setup.is_server, process.children()))

        setup.wait_until(servers, process)
        process.suspend()
        server = servers()[0]
        options = pickle.loads(Path(server.cmdline()[-1]).read_bytes())
        warm = setup.make_copies(args.clip, args.clips // 4, scratch / "warm")
        plain = setup.make_copies(args.clip, args.clips, scratch / "plain")
        api_processes = options.get("api_server_count", 1)
        while setup.count_in(log, "Application startup complete") < api_processes:
            if server.status() == psutil.STATUS_ZOMBIE:
                sys.exit(f"error: the engine did not start:\n{log.read_text()[-6000:]}")
            time.sleep(0.2)
        asyncio.run(plain_rate(options["uds"], warm))
        server_rate = asyncio.run(plain_rate(options["uds"], plain))

        family = [server, *server.children(recursive=True)]

        cpu: dict[int, float] = {}

        def has_lines(count: int) -> bool:
            # The engine is stopped after the last line, so keep the latest readings.
            for each in (process, *family):
                with suppress(psutil.NoSuchProcess):
                    cpu[each.pid] = sum(each.cpu_times()[:2]) * 1e3 / args.clips
            return setup.count_in(output, "\n") >= count

        has_lines(0)
        before = dict(cpu)
        start = time.perf_counter()
        process.resume()
        setup.wait_until(lambda: has_lines(args.clips // 2), process)
        resident = sum(p.memory_info().rss for p in family)
        setup.wait_until(lambda: has_lines(args.clips), process)
        rate = args.clips / (time.perf_counter() - start)
        result = {
            "device": current_platform.get_device_name(),
            "model": args.model,
            "api_processes": api_processes,
            "server_clips_per_s": round(server_rate, 2),
            "caption_clips_per_s": round(rate, 2),
            "ratio": round(rate / server_rate, 3),
            "client_cpu_ms": round(cpu[process.pid] - before[process.pid], 1),
            "server_cpu_ms": round(sum(cpu[p.pid] - before[p.pid] for p in family)),
            "server_resident_mib": resident >> 20,
        }
        setup.report(result | setup.describe(output), args.output)
        sys.exit(process.wait())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
