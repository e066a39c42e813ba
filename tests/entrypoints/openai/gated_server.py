# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""vLLM's own chat server, on a thread, with a stand-in for the model."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import uvicorn

from tests.multimodal.tiny_video_models import model_config
from vllm.config import VllmConfig
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers.app import build_app
from vllm.entrypoints.launchers.render.app_state import init_render_app_state
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.protocol import BaseModelPath
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.multimodal import video as video_module
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.utils.argparse_utils import FlexibleArgumentParser

KEY = "dummy"


class ChatServer:
    """`asked` and `decodes` count the videos. `answer` gives the next caption."""

    def __init__(self, folder):
        config = model_config(
            "Qwen3VL",
            folder,
            dtype="float32",
            max_model_len=16384,
            allowed_local_media_path="/",
            media_io_kwargs={"video": {"backend": "pyav", "fps": 4}},
            mm_processor_cache_gb=0,
        )
        parser = make_arg_parser(FlexibleArgumentParser())
        args = parser.parse_args(["--model", str(folder), "--api-key", KEY])
        self.app = build_app(args, ("generate",), config)
        state = self.app.state
        asyncio.run(init_render_app_state(VllmConfig(model_config=config), state, args))
        renderer = state.online_renderer.renderer
        engine = MagicMock(errored=False, model_config=config, renderer=renderer)
        engine.generate = self._generate
        paths = [BaseModelPath(name=args.model, model_path=args.model)]
        state.openai_serving_chat = OpenAIServingChat(
            engine,
            OpenAIServingModels(engine, paths),
            "assistant",
            online_renderer=state.online_renderer,
            request_logger=None,
        )
        self.reset()

    def reset(self):
        self.asked, self.decodes, self.answer = 0, 0, self._plainly

    async def _plainly(self, number):
        return "A caption."

    async def _generate(self, prompt, params, request_id, **_):
        self.asked += "mm_kwargs" in prompt
        text = await self.answer(self.asked)
        output = CompletionOutput(0, text, [1], None, None, finish_reason="stop")
        tokens = prompt["prompt_token_ids"]
        yield RequestOutput(request_id, None, tokens, None, [output], True)

    @contextmanager
    def listening(self, listener):
        server = uvicorn.Server(
            uvicorn.Config(self.app, lifespan="off", log_config=None)
        )
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def running_chat_server(tmp_path_factory):
    server = ChatServer(tmp_path_factory.mktemp("model"))
    with socket.create_server(("127.0.0.1", 0)) as port, server.listening(port):
        server.url = f"http://127.0.0.1:{port.getsockname()[1]}"
        yield server


@pytest.fixture
def chat_server(running_chat_server, monkeypatch):
    server, decode = running_chat_server, video_module.decode_video
    lock = threading.Lock()

    def count(*args, **kwargs):
        with lock:
            server.decodes += 1
        return decode(*args, **kwargs)

    monkeypatch.setattr(video_module, "decode_video", count)
    server.reset()
    return server
