# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lend tensors in a `FrameArena` to the engine, over the `torch_shm` queue.

The arena crosses the queue once, with a pipe. After that a tensor is an offset and
a ticket, and the engine writes the ticket to the pipe when it is done with it.
"""

import multiprocessing
import queue
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, cast

import torch

from vllm.multimodal.gpu.arena import FrameArena, leased_view, move_to_host, offset_in
from vllm.multimodal.gpu.streams import wait_for
from vllm.v1.request import RequestStatus

from .tensor_ipc import (
    TensorIpcData,
    TensorIpcQueue,
    TensorIpcReceiver,
    TensorIpcSender,
)

if TYPE_CHECKING:
    from vllm.multimodal.inputs import MultiModalFieldElem
    from vllm.v1.request import Request


@dataclass
class _Link:
    """It travels in a tensor's place, so it answers to `shape` and `device`."""

    memory: torch.Tensor
    returns: Connection
    shape: tuple[int, ...] = ()
    device: str = "arena"
    last_ticket: int = 0


class ArenaSender(TensorIpcSender):
    def __init__(self, queue: TensorIpcQueue, arena: FrameArena | None) -> None:
        super().__init__(queue)
        self._arena, self._arena_id = arena, f"{self._sender_id}/arena"
        self._lent: dict[int, torch.Tensor] = {}
        self._last_ticket = 0
        if arena is not None:
            arena.has_reader = True

    def __call__(self, tensor: torch.Tensor) -> dict[str, Any] | None:
        arena = self._arena
        if arena is None:
            return super().__call__(tensor)
        offset = arena.offset_of(tensor)
        if offset is None or not (arena.has_reader and tensor.is_contiguous()):
            # The socket sends without a copy; shared memory would need one, made on
            # the event loop.
            return None
        if not self._last_ticket:
            self._link(arena)
        self._last_ticket += 1
        self._lent[self._last_ticket] = tensor
        return {"arena": self._arena_id, "offset": offset, "ticket": self._last_ticket}

    def _link(self, arena: FrameArena) -> None:
        assert arena.memory is not None
        reader, writer = multiprocessing.Pipe(duplex=False)
        link = cast(torch.Tensor, _Link(arena.memory, writer))
        self.queue.put(TensorIpcData(self._arena_id, 0, 0, link))
        threading.Thread(
            target=self._take_back, args=(arena, reader), name="arena", daemon=True
        ).start()

    def _take_back(self, arena: FrameArena, returns: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                arena.retire(self._lent.pop(returns.recv()))
        # The pipe closes when the engine's process ends, however it does.
        arena.has_reader = False
        self._lent.clear()


class ArenaReceiver(TensorIpcReceiver):
    def __init__(self, queue_: TensorIpcQueue) -> None:
        super().__init__(queue_)
        self._links: dict[str, _Link] = {}
        self._watched: list[tuple[Request, list[MultiModalFieldElem]]] = []
        self._model_stream: torch.cuda.Stream | None = None
        # Either a ticket to return, or a tensor to move to the host.
        self._chores: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def __call__(
        self, dtype: str, shape: tuple[int, ...], meta: dict[str, Any]
    ) -> torch.Tensor:
        if (name := meta.get("arena")) is None:
            return super().__call__(dtype, shape, meta)
        if name not in self._links:
            if not self._links:
                threading.Thread(target=self._serve, name="arena", daemon=True).start()
            handle = {"sender_id": name, "message_id": 0, "tensor_id": 0}
            link = cast(_Link, super().__call__(dtype, shape, handle))
            self._links = {**self._links, name: link}
        link, ticket = self._links[name], meta["ticket"]
        # Messages come in order, so those that were skipped were never sent.
        for skipped in range(link.last_ticket + 1, ticket):
            self._chores.put((link, skipped))
        link.last_ticket = ticket
        return leased_view(
            link.memory,
            meta["offset"],
            tuple(shape),
            lambda: self._chores.put((link, ticket)),
        )

    def _is_lent(self, data: object) -> bool:
        links = self._links.values()
        return any(offset_in(link.memory, data) is not None for link in links)

    def watch(self, request: "Request") -> None:
        """Call from the model's thread, for each request that is scheduled."""
        items = [f.data for f in request.mm_features if self._links and f.data]
        lent = [e for item in items for e in item.values() if self._is_lent(e.data)]
        if lent:
            self._watched.append((request, lent))
            if (tensor := cast(torch.Tensor, lent[0].data)).is_cuda:
                self._model_stream = torch.cuda.current_stream(tensor.device)

    def settle(self) -> None:
        """Call after each step, to let go of what the encoder no longer needs."""
        waiting = []
        for request, lent in self._watched:
            if request.is_finished():
                for elem in lent:
                    elem.data = cast(Any, None)
            elif request.num_output_tokens or request.status == RequestStatus.PREEMPTED:
                # After a preemption, the request is encoded again from this copy.
                for elem in lent:
                    self._chores.put(elem)
            else:
                waiting.append((request, lent))
        self._watched = waiting

    def _serve(self) -> None:
        while True:
            chores = [self._chores.get()]
            while not self._chores.empty():
                chores.append(self._chores.get())
            tickets = [chore for chore in chores if isinstance(chore, tuple)]
            while chores:
                if not isinstance(chores[-1], tuple):
                    move_to_host(chores[-1])
                chores.pop()
            if tickets and self._model_stream is not None:
                # An aborted request's encoder may still be reading, and what it
                # computes is cached for others.
                wait_for(self._model_stream)
            for link, ticket in tickets:
                with suppress(OSError):  # That front end has ended.
                    link.returns.send(ticket)
