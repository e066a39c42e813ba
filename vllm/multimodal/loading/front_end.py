# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One API process's part in loading media. The renderer has one.

It builds what all the folders above this one keep, so it alone may import them.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from vllm import envs

from ..gpu.arena import FrameArena
from ..gpu.memory_plan import GpuMemoryPlan
from ..gpu.placement import place_decoders
from ..gpu_ipc_memory import MultiModalGPUMemoryPool, maybe_init_mm_gpu_ipc_pool
from ..media.connector import MEDIA_CONNECTOR_REGISTRY, MediaConnector
from ..media.default_decoder import default_decoder
from ..media.default_gpu import DefaultGpu
from ..media.startup import MediaStartup
from ..prepare.arena_patches import lend_to
from ..prepare.model_fits import ModelFits
from ..prepare.prepared_image import image_offer_getter
from ..sources.storage import check_prefixes
from .byte_budget import ByteBudget
from .context import MediaContext, current_context, using
from .frame_fit import FrameFit
from .index_cache import IndexCache
from .metrics import measuring_processor, media_metrics
from .repeats import DecodedMediaCache

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from ..processing import BaseMultiModalProcessor


@dataclass(frozen=True)
class MediaFrontEnd:
    """With the defaults it is a text-only model's, and holds nothing."""

    processor: "BaseMultiModalProcessor | None" = None
    memory_plan: GpuMemoryPlan | None = None
    pool: MultiModalGPUMemoryPool | None = None
    """The GPU memory that decoders lease while they work."""
    arena: FrameArena | None = None
    """The GPU memory in which items wait for the engine's encoder."""
    repeats: DecodedMediaCache | None = None
    startup: MediaStartup | None = None
    indexes: IndexCache | None = None
    byte_budget: ByteBudget | None = None
    storage_prefixes: tuple[str, ...] = ()
    fits: ModelFits | None = None
    default_gpu: DefaultGpu | None = None

    @classmethod
    def create(
        cls, config: "VllmConfig", processor: "BaseMultiModalProcessor"
    ) -> "MediaFrontEnd":
        """Check the options and set the memory aside. It does not start CUDA."""
        mm_config = config.model_config.multimodal_config
        if mm_config is None:
            return cls(processor)
        plan = GpuMemoryPlan(
            mm_config,
            config.parallel_config._api_process_count,
            processes_on_gpu=place_decoders(config),
        )
        prefixes = config.model_config.allowed_media_storage_prefixes or ()
        check_prefixes(prefixes)
        encoded_bytes = envs.VLLM_MEDIA_ENCODED_BUDGET_MB << 20
        # Decoders, a plugin's among them, find the pool by `get_mm_gpu_ipc_pool`.
        pool = maybe_init_mm_gpu_ipc_pool(
            plan.pools_gb,
            config.parallel_config._api_process_count,
            mm_config.get_mm_processor_device_type() not in (None, "cpu"),
            processes_on_gpu=plan.processes_on_gpu,
        )
        default = None if mm_config.mm_gpu_default == "off" else DefaultGpu(config)
        arena = FrameArena(plan.arena_bytes) if plan.arena_bytes else None
        return cls(
            processor,
            default_gpu=default,
            memory_plan=plan,
            pool=pool,
            arena=arena if default is None else default.arena,
            repeats=DecodedMediaCache.of(mm_config),
            startup=MediaStartup(config.model_config, processor.info, default_decoder),
            indexes=IndexCache(),
            byte_budget=ByteBudget(encoded_bytes) if encoded_bytes > 0 else None,
            storage_prefixes=tuple(prefixes),
            fits=ModelFits(processor.info),
        )

    def warm_up(self) -> None:
        """Call once the engine has measured the GPU's free memory."""
        media_metrics().register()
        if self.default_gpu is not None:
            self.default_gpu.warm_up()
        if self.startup is not None:
            self.startup.warm_up()
        if self.fits is not None:
            self.fits.log_if_unused()

    def clear_cache(self) -> None:
        """Call when the processor's cache is cleared."""
        if self.repeats is not None:
            self.repeats.clear()

    def context(
        self,
        chat_kwargs: Mapping[str, object] | None,
        prompt_extras: Mapping[str, Any],
        for_engine: bool,
    ) -> MediaContext:
        """The context of one chat request's items.

        Args:
            chat_kwargs: The processor's options, as the chat template is given them.
            prompt_extras: Holds the cache salt, and the options with which the
                processor will be called.
            for_engine: Whether the items go on to the engine, and so may stay on
                the GPU.

        """
        processor = self.processor
        arena = self.arena if for_engine else None
        kwargs = prompt_extras.get("mm_processor_kwargs") or {}

        def get_frame_fit() -> FrameFit | None:
            # If the two differ, it is not sure which the processor will follow.
            if processor is None or kwargs != (chat_kwargs or {}):
                return None
            fit = (self.fits or ModelFits(processor.info)).get(kwargs)
            if fit is not None and _connector_may_edit_videos():
                return replace(fit, packer=None)
            return lend_to(fit, arena)

        default = self.default_gpu
        allocate = None if arena is None else arena.allocate
        return replace(
            current_context(),
            get_frame_fit=get_frame_fit,
            get_image_offer=image_offer_getter(processor, kwargs, allocate),
            get_gpu_defaults=frozenset if default is None else default.modalities,
            get_processor=lambda: processor,
            repeats=self.repeats,
            scope=(prompt_extras.get("cache_salt"), chat_kwargs),
            indexes=self.indexes,
            byte_budget=self.byte_budget,
            storage_prefixes=self.storage_prefixes,
        )

    @contextmanager
    def loading(
        self,
        chat_kwargs: Mapping[str, object] | None,
        prompt_extras: Mapping[str, Any],
        for_engine: bool,
    ) -> Iterator[None]:
        """Load the media that is fetched in this block with a request's `context`."""
        with using(self.context(chat_kwargs, prompt_extras, for_engine)):
            yield

    def processing(self, modalities: Iterable[str]) -> AbstractContextManager[None]:
        """Enter while the processor works on one request."""
        return measuring_processor(modalities)


def _connector_may_edit_videos() -> bool:
    """Such a connector needs a real array, and patches would not show its edits."""
    connector = MEDIA_CONNECTOR_REGISTRY.name2class.get(envs.VLLM_MEDIA_CONNECTOR)
    return any(
        getattr(connector, name, None) is not getattr(MediaConnector, name)
        for name in ("fetch_video", "fetch_video_async")
    )
