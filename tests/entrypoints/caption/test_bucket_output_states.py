# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Any order of kills, outages, lost replies and second runs leaves each line once."""

import datetime
import hashlib
import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as some
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from obstore.exceptions import AlreadyExistsError, GenericError, PreconditionError

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs import bucket_output
from vllm.entrypoints.caption.outputs.bucket_output import BucketOutput
from vllm.entrypoints.caption.storage import buckets
from vllm.entrypoints.caption.storage.bucket_paths import BucketPath
from vllm.multimodal.sources import storage

from .samples import JOB

PLACE = BucketPath("s3://b/out")
MACHINES = some.sampled_from("AB")
# What happens at some request of a step, before it is carried out or after.
MISHAPS = some.dictionaries(
    some.tuples(some.integers(0, 7), some.booleans()),
    some.sampled_from(["fail", "fail", "outage", "kill", "short run", "killed run"]),
    max_size=2,
)


class Killed(BaseException):
    pass


def lines_in(data):
    return [json.loads(line) for line in data.splitlines()]


class Store:
    """S3's rules, in memory. As there, the same bytes get the same ETag."""

    def __init__(self, around):
        self.objects, self._times, self._around = {}, {}, around
        self.ever_stored = set()
        self._clock = 0

    def _meta(self, key):
        if key not in self.objects:
            raise FileNotFoundError(key)
        data = self.objects[key]
        moment = datetime.datetime.fromtimestamp(self._times[key], datetime.UTC)
        tag = hashlib.sha256(data).hexdigest()
        return {
            "size": len(data),
            "e_tag": tag,
            "version": None,
            "last_modified": moment,
        }

    def head(self, key):
        with self._around():
            return self._meta(key)

    def list(self, prefix):
        with self._around():
            found = [{"path": key} for key in self.objects if key.startswith(prefix)]
            return SimpleNamespace(collect=lambda: found)

    def get(self, key, options=None):
        with self._around():
            tag = self._meta(key)["e_tag"]
            if options and options["if_match"] != tag:
                raise PreconditionError
            data = self.objects[key][slice(*options["range"] if options else [None])]
            return SimpleNamespace(bytes=lambda: data)

    def put(self, key, content, mode="overwrite"):
        data = content if isinstance(content, bytes) else content.read_bytes()
        with self._around():
            if mode == "create" and key in self.objects:
                raise AlreadyExistsError
            if isinstance(mode, dict) and mode["e_tag"] != self._meta(key)["e_tag"]:
                raise PreconditionError
            self._clock += 1
            self.objects[key], self._times[key] = data, self._clock
            self.ever_stored |= {x["id"] for x in lines_in(data) if "caption" in x}
            return self._meta(key)

    def delete(self, keys):
        with self._around():
            for key in keys:
                self.objects.pop(key, None)


class Runs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.store, self.runs = Store(self.around), {}
        self.mishaps, self.requests, self.is_down, self.count = {}, 0, False, 0
        self.finished = {}
        """For each machine, the clips that it has captioned."""
        self.patch.setattr(storage, "store_and_key", lambda url: (self.store, "out"))
        self.patch.setattr(bucket_output, "_SECONDS_BETWEEN_PARTS", 3600)
        self.patch.setattr(buckets, "_PAUSE_SECONDS", 0)
        self.patch.setattr(buckets.logger, "disabled", True)
        self.patch.setattr(os, "fsync", lambda _: None)

    @contextmanager
    def around(self):
        number, self.requests = self.requests, self.requests + 1
        self.meet(self.mishaps.pop((number, False), None))
        yield
        self.meet(self.mishaps.pop((number, True), None))

    def meet(self, mishap):
        if mishap == "outage":
            self.is_down = True
            self.patch.setattr(buckets, "_PATIENCE_SECONDS", -1)
        if mishap == "fail" or self.is_down:
            raise GenericError("status code: 503")
        if mishap == "kill":
            raise Killed
        if mishap:
            # A whole run on a third machine, between two requests of this one.
            mishaps, self.mishaps = self.mishaps, {}
            self.begin("C", is_retry=mishap == "killed run")
            self.finish_one("C", True)
            self.runs["C"].send()
            self.end("C") if mishap == "short run" else self.kill("C")
            self.mishaps = mishaps

    @contextmanager
    def step(self, machine, mishaps):
        self.mishaps, self.requests = dict(mishaps), 0
        try:
            yield
        except (Killed, CaptionError) as error:
            # Only a second run, or an outage that does not end, may stop a run.
            if isinstance(error, CaptionError):
                assert self.is_down or "Another run" in str(error)
                assert self.is_down or len(self.finished) > 1
            self.kill(machine)
        finally:
            self.mishaps, self.is_down = {}, False
            self.patch.setattr(buckets, "_PATIENCE_SECONDS", 900)

    def begin(self, machine, is_retry=False):
        self.finished.setdefault(machine, set())
        self.patch.setenv("VLLM_CACHE_ROOT", f"{self.folder.name}/{machine}")
        self.runs[machine] = output = BucketOutput(PLACE)
        redone = output.recover(lambda line: True)
        for numbers, lines in output.briefs() if is_retry else ():
            redone |= {n for n, line in zip(numbers, lines) if line.error}
        output.mend()
        if redone:
            output.remove(redone)

    def finish_one(self, machine, is_caption):
        """Runs go through one list, so two may well do the same clip."""
        done = {line.id for line in self.runs[machine].records()}
        name = next(str(n) for n in range(len(done) + 1) if str(n) not in done)
        self.count += 1
        outcome = {"caption": f"No. {self.count}"} if is_caption else {"error": "Bad."}
        self.runs[machine].append(Record(id=name, path=name, **JOB, **outcome))
        if is_caption:
            self.finished[machine].add(name)

    def end(self, machine):
        output = self.runs[machine]
        own = {line.id for line in output.records() if line.caption}
        output.close()
        del self.runs[machine]
        assert own <= {line["id"] for line in lines_in(self.store.objects["out"])}

    @rule(machine=MACHINES)
    def kill(self, machine):
        if output := self.runs.pop(machine, None):
            output._closed.set()
            output._file.close()
            output._fetched.folder.cleanup()

    @rule(machine=MACHINES)
    def lose(self, machine):
        self.kill(machine)
        shutil.rmtree(f"{self.folder.name}/{machine}", ignore_errors=True)
        self.finished.get(machine, set()).clear()

    @rule(
        machine=MACHINES,
        is_retry=some.booleans(),
        results=some.lists(some.booleans(), max_size=2),
        then=some.sampled_from(["wait", "send", "send", "end"]),
        at_start=MISHAPS,
        later=MISHAPS,
    )
    def work(self, machine, is_retry, results, then, at_start, later):
        if machine not in self.runs:
            with self.step(machine, at_start):
                self.begin(machine, is_retry)
        if machine in self.runs:
            with self.step(machine, later):
                for is_caption in results:
                    self.finish_one(machine, is_caption)
                if then != "wait":
                    self.runs[machine].send() if then == "send" else self.end(machine)

    @invariant()
    def what_was_stored_is_there(self):
        lines = lines_in(b"".join(self.store.objects.values()))
        assert self.store.ever_stored <= {x["id"] for x in lines if "caption" in x}

    def teardown(self):
        try:
            for machine in "ABC":
                self.kill(machine)
            for machine in "ABC":
                self.begin(machine)
                self.end(machine)
            assert list(self.store.objects) == ["out"]
            lines = lines_in(self.store.objects["out"])
            assert len(lines) == len({line["id"] for line in lines})
            wanted = self.store.ever_stored.union(*self.finished.values())
            assert {line["id"] for line in lines if "caption" in line} == wanted
        finally:
            self.patch.undo()
            self.folder.cleanup()


TestRuns = Runs.TestCase
TestRuns.settings = settings(
    max_examples=100 * int(os.getenv("VLLM_TEST_FUZZ_SCALE", "1")),
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
