# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An S3-compatible server on 127.0.0.1: MinIO where it is installed, else moto.

Import `s3_server` and `bucket` into a test module or a conftest.py.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import boto3
import pytest

from vllm.multimodal.sources import storage

KEY, SECRET = "dummy-key", "dummy-secret"


def environment(endpoint):
    """With these, the storage libraries know of no address but `endpoint`."""
    host = endpoint.removeprefix("http://")
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "GOOGLE_BASE_URL": endpoint,
        "GOOGLE_SKIP_SIGNATURE": "true",
        "GOOGLE_ALLOW_HTTP": "true",
        "GCE_METADATA_HOST": host,
        "GCE_METADATA_IP": host,
        "GCE_METADATA_ROOT": host,
        "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
        "AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXk=",
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "AZURE_ALLOW_HTTP": "true",
        "AZURE_MSI_ENDPOINT": endpoint,
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": endpoint,
        "AZURE_AUTHORITY_HOST": f"https://{host}",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def storage_at(endpoint):
    """Send this process's storage requests, and its children's, to `endpoint`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "GOOGLE_", "GCE_", "AZURE_")):
                patch.delenv(name)
        for name, value in environment(endpoint).items():
            patch.setenv(name, value)
        storage._store.cache_clear()
        yield
    storage._store.cache_clear()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Its endpoint."""
    folder = tmp_path_factory.mktemp("s3")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if minio := shutil.which("minio"):
        command = [minio, "server", "--quiet", f"--address=127.0.0.1:{port}", "data"]
    env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            command, cwd=folder, env=env, stdout=log, stderr=log
        ) as server,
    ):
        try:
            for _ in range(1200):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server):
    """The URL of a new bucket. The environment holds its endpoint and its keys."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    with storage_at(s3_server):
        boto3.Session().client("s3").create_bucket(Bucket=name)
        yield f"s3://{name}"
