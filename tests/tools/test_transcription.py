# SPDX-License-Identifier: Apache-2.0
"""Speech from espeak-ng, transcribed by whisper-tiny through each audio backend."""

import base64
import json
import re
import subprocess
from contextlib import ExitStack

import demo
import openai
import pytest
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient

from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.api_server.entry import build_async_engine_client
from vllm.entrypoints.launchers.app import build_app
from vllm.utils.argparse_utils import FlexibleArgumentParser

pytestmark = pytest.mark.slow_test

MODEL = "openai/whisper-tiny"
# Asked for no branch, a mirror of the Hub may name a commit that it does not hold.
REVISION = "--revision=main"
# whisper-tiny mishears most of what espeak-ng says, but not numbers.
SENTENCE = "one two three four five"


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """The sentence in stereo at 44.1 kHz, by file suffix."""
    folder = tmp_path_factory.mktemp("speech")
    spoken = folder / "spoken.wav"
    command = ["espeak-ng", "-v", "en-us", "-s", "140", "-w", spoken, SENTENCE]
    subprocess.run(command, check=True)
    files = {kind: folder / f"speech.{kind}" for kind in ("wav", "m4a", "ts")}
    for kind, path in files.items():
        options = f"-ar 44100 -ac 2 -output_ts_offset {3600 * (kind == 'ts')}"
        command = ["ffmpeg", "-v", "error", "-i", spoken, *options.split(), path]
        subprocess.run(command, check=True)
    return {kind: path.read_bytes() for kind, path in files.items()}


def words(text):
    spelled = dict(zip("12345", SENTENCE.split()))
    return " ".join(spelled.get(w, w) for w in re.findall(r"[a-z]+|\d", text.lower()))


def choose(backend):
    return f"--media-io-kwargs={json.dumps({'audio': {'audio_backend': backend}})}"


@pytest.fixture(scope="module")
def serve():
    """Builds the server's application anew for each choice, all on one engine."""
    parser = make_arg_parser(FlexibleArgumentParser())
    options = "--enforce-eager --dtype=float32 --kv-cache-memory-bytes=1000000000"
    args = parser.parse_args(["--model", MODEL, REVISION, *options.split()])
    with ExitStack() as stack:
        # A fork would copy the threads' state that other tests left in this process.
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        loop = stack.enter_context(start_blocking_portal())
        starting = loop.wrap_async_context_manager(build_async_engine_client(args))
        engine = stack.enter_context(starting)
        tasks = loop.call(engine.get_supported_tasks)

        def start(arguments):
            chosen = parser.parse_args(arguments).media_io_kwargs
            engine.model_config.multimodal_config.media_io_kwargs = chosen
            app = build_app(args, tasks, engine.model_config)
            loop.call(init_app_state, engine, app.state, args, tasks)
            client = TestClient(app)
            client.portal = loop
            url = f"{client.base_url}/v1"
            return openai.OpenAI(base_url=url, api_key="none", http_client=client)

        yield start


@pytest.mark.parametrize("backend", ["auto", "torchcodec", "pyav", "soundfile"])
def test_each_backend_transcribes_and_translates(backend, serve, speech, monkeypatch):
    # The option must override this, which would refuse the M4A.
    monkeypatch.setenv("VLLM_AUDIO_LOADER_BACKEND", "soundfile")
    audio = serve([choose(backend)] * (backend != "soundfile")).audio
    for endpoint in (audio.transcriptions, audio.translations):
        for kind, data in speech.items():
            request = {"model": MODEL, "file": data, "temperature": 0}
            request["extra_body"] = {"language": "en"}
            if backend == "soundfile" and kind != "wav":
                with pytest.raises(openai.BadRequestError, match="try the torch"):
                    endpoint.create(**request)
            else:
                assert words(endpoint.create(**request).text) == SENTENCE


@pytest.mark.parametrize(
    ("name", "media_type"),
    [("call.ul", "application/octet-stream"), ("call", "audio/basic")],
)
def test_an_upload_with_no_header(serve, speech, name, media_type):
    command = ["ffmpeg", *"-v error -i - -ar 8000 -ac 1 -f mulaw -".split()]  # noqa: SIM905
    done = subprocess.run(command, input=speech["wav"], capture_output=True, check=True)
    heard = serve([]).audio.transcriptions.create(
        model=MODEL, file=(name, done.stdout, media_type), language="en", temperature=0
    )
    assert words(heard.text) == SENTENCE


def test_a_batch_uses_the_chosen_backend(speech, tmp_path):
    requests, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    with requests.open("w") as file:
        for kind in ("wav", "m4a"):
            url = f"data:audio/{kind};base64,{base64.b64encode(speech[kind]).decode()}"
            body = {"model": MODEL, "file_url": url, "language": "en", "temperature": 0}
            request = {"method": "POST", "url": "/v1/audio/transcriptions"}
            print(json.dumps(request | {"custom_id": kind, "body": body}), file=file)
    command = [demo.ROOT / "tools/run.sh", "run-batch", "--model", MODEL, REVISION]
    command += ["-i", requests, "-o", results, choose("soundfile")]
    subprocess.run(command, check=True, timeout=900)
    rows = map(json.loads, results.read_text().splitlines())
    by_kind = {row["custom_id"]: row for row in rows}
    assert words(by_kind["wav"]["response"]["body"]["text"]) == SENTENCE
    assert "the soundfile backend cannot read it" in str(by_kind["m4a"]["error"])
