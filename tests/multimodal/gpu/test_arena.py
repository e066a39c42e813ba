# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Clips lent to an engine in another process arrive whole, and always come back."""

import multiprocessing
from types import SimpleNamespace

import pytest
import torch

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import arena as frame_arena
from vllm.multimodal.gpu.arena import FrameArena, track_leases
from vllm.multimodal.gpu.transport import keeps_frames_on_gpu, resolve_frame_transport
from vllm.multimodal.inputs import (
    MultiModalFieldElem,
    MultiModalFlatField,
    MultiModalKwargsItem,
)
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.arena_patches import lend_to
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.patch_layout import PatchLayout, PatchPacker, take_patches
from vllm.platforms import current_platform
from vllm.v1.engine.arena_ipc import ArenaReceiver, ArenaSender
from vllm.v1.engine.core import EngineCore, EngineCoreProc
from vllm.v1.request import RequestStatus
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

from ..video_decoders.clips import encode
from ..video_decoders.test_frame_sink import decode_through_a_sink
from ..waiting import until

CPU = torch.device("cpu")
FIELD = MultiModalFlatField(slices=[slice(0, 1)])


def arena_of(num_bytes):
    arena = FrameArena(num_bytes)
    arena.has_reader = True
    return arena


def test_a_lease_lasts_as_long_as_any_view_and_gaps_are_reused():
    arena = arena_of(2048)
    first, second = (arena.allocate((2, 512), CPU) for _ in range(2))
    assert arena.allocate((1,), CPU) is None
    view = first[1]
    del first
    assert arena.leased_bytes == 2048
    del view
    assert arena.allocate((1025,), CPU) is None
    assert arena.offset_of(arena.allocate((1024,), CPU)) == 0
    assert arena.offset_of(second) == 1024


def test_an_arena_that_the_gpu_has_no_room_for_leaves_clips_to_the_host(monkeypatch):
    def empty(*args, **kwargs):
        raise torch.OutOfMemoryError

    arena = arena_of(512)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", empty)
        assert (arena.allocate((1,), CPU), arena.leased_bytes) == (None, 0)
    assert arena.offset_of(arena.allocate((1,), CPU)) == 0


def lease(arena, value):
    elem = MultiModalFieldElem(arena.allocate((4,), CPU).fill_(value), FIELD)
    assert track_leases(MultiModalKwargsItem({"x": elem}))
    return elem


def test_a_retired_clip_moves_only_when_its_room_is_wanted_or_the_arena_idles(
    monkeypatch,
):
    monkeypatch.setattr(frame_arena, "_keep_sweeping", lambda _: None)
    arena = arena_of(4 * 512)
    elems = [lease(arena, value) for value in range(3)]

    def are_inside():
        return [arena.offset_of(elem.data) is not None for elem in elems]

    arena.retire(elems[0].data)
    arena.retire(elems[1].data)
    elems.append(lease(arena, 3))
    assert arena.allocate((arena.num_bytes + 1,), CPU) is None
    assert are_inside() == [True] * 4
    elems.append(lease(arena, 4))
    assert are_inside() == [True, False, True, True, True]
    arena.sweep()
    assert are_inside()[0]
    arena.sweep()
    assert are_inside() == [False, False, True, True, True]
    elems.append(lease(arena, 5))
    assert arena.allocate((1,), CPU) is None
    assert [elem.data.tolist() for elem in elems] == [[n] * 4 for n in range(6)]


def run_engine(tensors, commands):
    """The engine's part, around the real receiver and decoder."""
    receiver = ArenaReceiver(tensors)
    decoder = MsgpackDecoder(MultiModalKwargsItem, oob_tensor_provider=receiver)
    while True:
        command = commands.recv()
        if isinstance(command, list):
            item = decoder.decode(command)
            request = SimpleNamespace(
                mm_features=[SimpleNamespace(data=item)],
                num_output_tokens=0,
                status=RequestStatus.WAITING,
            )
            request.is_finished = lambda r=request: RequestStatus.is_finished(r.status)
            receiver.watch(request)
        else:
            vars(request).update(command)
        receiver.settle()
        commands.send(None if item["x"].data is None else item["x"].data.tolist())


class Engine:
    def __init__(self, device):
        context = multiprocessing.get_context("spawn")
        tensors, (self._commands, theirs) = context.Queue(), context.Pipe()
        self.process = context.Process(target=run_engine, args=(tensors, theirs))
        self.process.start()
        theirs.close()
        self.device, self.arena = torch.device(device), FrameArena(512)
        self.encoder = MsgpackEncoder(0, ArenaSender(tensors, self.arena))

    def item(self, value):
        data = self.arena.allocate((4,), self.device).fill_(value)
        data.tolist()  # Waits for the GPU.
        item = MultiModalKwargsItem({"x": MultiModalFieldElem(data, FIELD)})
        assert track_leases(item)
        return item

    def tell(self, command):
        self._commands.send(command)
        return self._commands.recv()

    def send(self, item):
        return self.tell([bytes(part) for part in self.encoder.encode(item)])


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)
def test_a_lease_comes_back_however_its_request_goes(request, device):
    """One test, as it starts a process. The arena has room for one clip."""
    engine = Engine(device)
    request.addfinalizer(engine.process.kill)
    arena = engine.arena
    arena.allocate((1,), engine.device)
    arena.memory.share_memory_()

    def has_room():
        return arena.allocate((1,), engine.device) is not None

    # Encoded, or found in the engine's caches; preempted; aborted.
    endings = [{"num_output_tokens": 1}, {"status": RequestStatus.PREEMPTED}]
    for value, ending in enumerate(
        [*endings, {"status": RequestStatus.FINISHED_ABORTED}]
    ):
        item = engine.item(value)
        assert engine.send(item) == [value] * 4
        assert engine.tell({}) == [value] * 4
        assert arena.leased_bytes == 512
        assert not has_room()
        engine.tell(ending)
        until(has_room)
        # Both sides can still use the clip, though its place is overwritten.
        engine.item(99)
        assert item["x"].data.tolist() == [value] * 4
        assert engine.tell({}) == ([value] * 4 if ending in endings else None)

    # A message that was encoded but never sent.
    item = engine.item(7)
    engine.encoder.encode(item)
    assert engine.send(item) == [7] * 4
    engine.tell(endings[0])
    del item
    until(lambda: arena.leased_bytes == 0)

    engine.send(engine.item(8))
    assert arena.leased_bytes == 512
    engine.process.kill()
    until(lambda: arena.leased_bytes == 0)
    assert arena.allocate((1,), engine.device) is None


def test_the_engine_tells_its_receiver_of_each_request_and_step(monkeypatch):
    calls = []
    monkeypatch.setattr(EngineCore, "add_request", lambda *_: calls.append("add"))
    monkeypatch.setattr(EngineCore, "post_step", lambda *_: calls.append("step"))
    engine = EngineCoreProc.__new__(EngineCoreProc)
    receiver = SimpleNamespace(watch=calls.append, settle=lambda: calls.append("done"))
    for engine.tensor_ipc_receiver in (None, receiver):
        engine.add_request("request")
        engine.post_step(True)
    assert calls == ["add", "step", "add", "request", "step", "done"]


@pytest.mark.parametrize(
    ("options", "world", "stays", "transport"),
    [
        ({}, 1, True, "torch_shm"),
        ({"mm_processor_kwargs": {"device": "cuda"}}, 1, True, "torch_shm"),
        ({"mm_processor_kwargs": {"device": "cpu"}}, 1, False, "torch_shm"),
        ({"mm_processor_kwargs": {"device": "cuda"}}, 2, False, "direct_rpc"),
        ({"mm_tensor_ipc": "direct_rpc"}, 1, False, "direct_rpc"),
        ({"mm_ipc_gpu_memory_gb": 0}, 1, False, "torch_shm"),
    ],
)
def test_when_frames_stay_on_the_gpu(monkeypatch, options, world, stays, transport):
    monkeypatch.setattr(current_platform, "is_cuda", lambda: True)
    usual = {"mm_tensor_ipc": "torch_shm", "mm_ipc_gpu_memory_gb": 1}
    mm_config = MultiModalConfig(
        media_io_kwargs={"video": {"backend": "auto"}}, **usual | options
    )
    config = SimpleNamespace(
        model_config=SimpleNamespace(
            multimodal_config=mm_config, get_multimodal_config=lambda: mm_config
        ),
        parallel_config=SimpleNamespace(
            world_size_across_dp=world, distributed_executor_backend="uni"
        ),
        ec_transfer_config=None,
    )
    resolve_frame_transport(config)
    assert keeps_frames_on_gpu(config) == stays
    assert mm_config.mm_tensor_ipc == transport
    assert mm_config.get_mm_processor_device_type() != "cuda"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "video", [{"backend": "auto"}, {"backend": "torchcodec", "device": "cuda"}], ids=str
)
def test_patches_on_the_gpu_equal_the_host_paths(monkeypatch, video):
    for name in ("_GLOBAL_POOL", "_FRAMES_STAY_ON_GPU"):
        monkeypatch.setattr(gpu_ipc_memory, name, getattr(gpu_ipc_memory, name))
    gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(0.5)
    layout, fit = PatchLayout(16, 2, 2), FrameFit(lambda *_: (64, 96), "bicubic")
    arena = arena_of(6 * 64 * 96 * 3)
    fit = lend_to(FrameFit(fit.size, fit.filter, PatchPacker(layout, fit)), arena)
    with offering_frame_fit(lambda: fit):
        loader = VideoMediaIO(ImageMediaIO(), 5, **video)

    def patches():
        frames, _ = loader.load_bytes(encode(g=10))
        return take_patches(frames, layout, None, True)["pixel_values_videos"]

    both = [patches(), patches()]
    assert [tensor.is_cuda for tensor in both] == [True, False]
    assert torch.equal(both[0].cpu(), both[1])
    elems = [MultiModalFieldElem(tensor, FIELD) for tensor in both]
    batch = FIELD.reduce_data(elems, device="cuda", pin_memory=True)
    assert torch.equal(batch.cpu(), both[1].repeat(2, 1))
    del both, elems
    assert arena.leased_bytes == 0


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)
def test_a_repeat_goes_through_the_arena_from_the_cached_frames(monkeypatch, device):
    shape, device = (5, 64, 96, 3), torch.device(device)
    layout, fit = PatchLayout(16, 2, 2), FrameFit(lambda *_: shape[1:3], "bicubic")
    host_fit = FrameFit(fit.size, fit.filter, PatchPacker(layout, fit))
    # Six frames' patches, and one frame on its way up.
    arena = arena_of(7 * 64 * 96 * 3)
    cache = DecodedMediaCache(1 << 20, "sha256")

    def patches(fit, may_be_on_gpu=True):
        with offering_frame_fit(lambda: fit), reusing_decoded_media(cache, None):
            loader = VideoMediaIO(ImageMediaIO(), 5, backend="pyav")
            frames, _ = loader.load_bytes(encode())
        return take_patches(frames, layout, None, may_be_on_gpu)["pixel_values_videos"]

    decodes = decode_through_a_sink(monkeypatch, device)
    expected = patches(lend_to(host_fit, arena)).cpu().clone()
    arena.memory.zero_().tolist()
    others = [patches(host_fit), patches(lend_to(host_fit, arena), may_be_on_gpu=False)]
    repeat = patches(lend_to(host_fit, arena))
    others.append(patches(lend_to(host_fit, arena)))  # The arena is full.
    assert len(decodes) == 1
    assert arena.offset_of(repeat) == 0
    assert [arena.offset_of(tensor) for tensor in others] == [None] * 3
    assert all(torch.equal(tensor.cpu(), expected) for tensor in (repeat, *others))
    del repeat
    assert arena.leased_bytes == 0
