# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Stand-ins for a server that transcribes, and for one that captions and sums up."""

import json
from email import message_from_bytes

import pytest

from ..spoken import heard
from ..web import Replying, Site


class _Model(Replying):
    """The server's `answer` is given each request, and gives a text or a status."""

    def send(self, status, value):
        self.reply(status, json.dumps(value).encode())

    def do_GET(self):
        server = self.server
        if server.is_down:
            return self.reply(503)
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            return self.reply(401)
        if self.path in ("/health", "/v1/models"):
            return self.send(200, {"data": [{"id": server.model}]})
        self.reply(405 if self.path == self.route else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != self.route or self.server.is_down:
            return self.reply(500 if self.server.is_down else 404)
        self.server.asked.append(request := self.read(body))
        if isinstance(answer := self.server.answer(request), int):
            return self.send(answer, {"error": {"message": "The stand-in says no."}})
        self.send(200, self.written(answer))


class _Speech(_Model):
    route = "/v1/audio/transcriptions"

    def read(self, body):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        fields = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(
                decode=True
            )
            for part in message_from_bytes(head + body).get_payload()
        }
        return fields | {"words": heard(fields["file"])}

    def written(self, text):
        return {"text": text}


class _Chat(_Model):
    route = "/v1/chat/completions"

    def read(self, body):
        request = json.loads(body)
        *media, text = request["messages"][-1]["content"]
        url = media and media[0][media[0]["type"]]["url"]
        return request | {"text": text["text"], "url": url}

    def written(self, text):
        reason = "length" if text.endswith("...") else "stop"
        choice = {"message": {"content": text}, "finish_reason": reason}
        return {"choices": [choice], "video_info": [{}]}


def _serve(handler, model, answer):
    with Site(handler) as server:
        server.model, server.answer = model, answer
        server.is_down, server.key = False, None
        yield server


@pytest.fixture
def speech():
    """Like Whisper, it makes up words if it is given none."""
    yield from _serve(_Speech, "ears", lambda r: " ".join(r["words"]) or "Thank you.")


@pytest.fixture
def chat():
    yield from _serve(_Chat, "eyes", lambda r: "A scene." if r["url"] else "In short.")
