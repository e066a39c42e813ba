# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Audio is resampled where it is decoded, and the model's input is the same."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pybase64 as base64
import pytest
import torch
import torchaudio
import transformers as hf
from tokenizers import Tokenizer, models

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import audio as audio_module
from vllm.multimodal.audio import AudioResampler, resample_audio_torchaudio
from vllm.multimodal.audio_decoders.fit import without_onednn
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.renderers import ChatParams, renderer_from_config

from .tracks import encode

AUDIO_TOKENS = ["<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen2_audio")
    core = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    core.add_special_tokens(AUDIO_TOKENS)
    hf.Qwen2AudioConfig(
        architectures=["Qwen2AudioForConditionalGeneration"], audio_token_index=2
    ).save_pretrained(folder)
    hf.Qwen2AudioProcessor(
        feature_extractor=hf.WhisperFeatureExtractor(feature_size=128),
        tokenizer=hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="?"),
        chat_template="{{ messages[0].content }}",
    ).save_pretrained(folder)
    return str(folder)


def make_renderer(model, **options):
    config = ModelConfig(model, max_model_len=2048, mm_processor_cache_gb=0, **options)
    return renderer_from_config(VllmConfig(model_config=config))


@pytest.mark.parametrize("method", ["torchaudio", "scipy"])
def test_the_processor_thread_does_not_resample(model, method, monkeypatch):
    renderer = make_renderer(model)
    parser = renderer.mm_processor.info.data_parser
    parser.audio_resampler = AudioResampler(16000, method)
    threads, resample = [], getattr(audio_module, f"resample_audio_{method}")

    def spy(*arguments, **options):
        threads.append(threading.current_thread())
        return resample(*arguments, **options)

    monkeypatch.setattr(audio_module, f"resample_audio_{method}", spy)
    url = f"data:audio/mp4;base64,{base64.b64encode(encode('ipod')).decode()}"
    part = {"type": "audio_url", "audio_url": {"url": url}}
    chat = [[{"role": "user", "content": [part]}]], ChatParams()

    def features(prompt):
        return prompt["mm_kwargs"]["audio"][0].get_data()["input_features"]

    _, (early,) = asyncio.run(renderer.render_chat_async(*chat))
    _, (in_sync,) = renderer.render_chat(*chat)
    monkeypatch.setattr(renderer, "media_front_end", MediaFrontEnd())
    _, (late,) = asyncio.run(renderer.render_chat_async(*chat))

    processor_thread = renderer._mm_executor.submit(threading.current_thread).result()
    assert [thread is processor_thread for thread in threads] == [False, False, True]
    assert early["prompt_token_ids"] == late["prompt_token_ids"]
    assert torch.equal(features(early), features(late))
    assert torch.equal(features(in_sync), features(late))


@pytest.mark.parametrize(
    ("rate", "shape"),
    [
        (44100, (4_000_003,)),
        (44100, (13_230_080,)),  # Its length rounds down in float32.
        (48000, (2, 400_001)),
        (22050, (4_500_000,)),
        (8000, (300_000,)),
    ],
)
def test_windows_give_the_samples_of_the_whole(rate, shape):
    audio = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    with without_onednn:
        whole = torchaudio.transforms.Resample(rate, 16000)(torch.from_numpy(audio))
    windows = resample_audio_torchaudio(audio, orig_sr=rate, target_sr=16000)
    # Some BLAS kernels round the columns at a matrix's edge in their own way.
    np.testing.assert_allclose(windows, whole, rtol=0, atol=1e-6)


def test_onednn_stays_off_until_the_last_thread_leaves():
    assert torch.backends.mkldnn.enabled
    with ThreadPoolExecutor(1) as other:
        with without_onednn:
            other.submit(without_onednn.__enter__).result()
        assert not torch.backends.mkldnn.enabled
        other.submit(without_onednn.__exit__).result()
    assert torch.backends.mkldnn.enabled
