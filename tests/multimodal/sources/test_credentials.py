# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each cloud's credentials, against one server on 127.0.0.1 that plays all services."""

import hashlib
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from botocore.credentials import SSOProvider
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from vllm.multimodal.sources import storage
from vllm.multimodal.sources.byte_source import SourceError
from vllm.multimodal.sources.credentials import CredentialsError
from vllm.multimodal.sources.remote import start_fetching, wait_for
from vllm.multimodal.sources.storage import StorageUrl, store_and_key
from vllm.multimodal.sources.storage_remote import StorageRemote

from .s3_server import storage_at

LATER = "2999-01-01T00:00:00Z"
AWS_KEYS = {"AccessKeyId": "machine", "SecretAccessKey": "s", "Token": "t"}
SSO_KEYS = {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t"}
TOKEN = {"access_token": "machine", "expires_in": 3600, "token_type": "Bearer"}
# By how the path ends.
MACHINE = {
    "/latest/api/token": "token",
    "/security-credentials/": "role",
    "/security-credentials/role": AWS_KEYS | {"Expiration": LATER},
    "/project/project-id": "project",
    "/service-accounts/default/": {"email": "default", "scopes": []},
    "/service-accounts/default/token": TOKEN,
    "/identity/oauth2/token": TOKEN,
    "/": "",
}
SERVICES = {
    "/federation/credentials": {
        "roleCredentials": SSO_KEYS | {"expiration": 4 * 10**12}
    },
    "/sts": TOKEN | {"access_token": "federated"},
}


class Cloud(BaseHTTPRequestHandler):
    """The object `clips/a` holds whatever authorised the request for it."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        status, body = 400 if "identity" in path else 404, "{}"
        headers = {"x-amz-bucket-region": "eu-west-3", "ETag": '"a"'}
        headers |= {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        known = SERVICES | (MACHINE if self.server.has_identity else {})
        if not path.startswith("/"):
            self.server.strays.append(self.path)
        elif path.endswith("/clips/a"):
            body = self.headers.get("Authorization") or query or "unsigned"
            status = 403 if "revoked" in body else 200
        elif ends := [end for end in known if path.endswith(end)]:
            status, body = 200, known[ends[0]]
            headers |= {"Metadata-Flavor": "Google", "Content-Type": "text/plain"}
        if isinstance(body, dict) or status == 400:
            body, headers["Content-Type"] = json.dumps(body or {}), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body.encode())

    do_GET = do_HEAD = do_PUT = do_POST = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    """There is only one, as google-auth reads its address when it is imported."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def cloud(server, tmp_path):
    """A machine with an identity, no keys, an empty home and none of the clouds' tools.

    Each service's address is the server's. It is the proxy for all other addresses too,
    so a request for one ends there, and fails the test.
    """
    server.has_identity, server.strays = True, []
    with storage_at(server.url), pytest.MonkeyPatch.context() as patch:
        kept = ("ENDPOINT", "ENDPOINT_URL", "BASE_URL", "AUTHORITY_HOST")
        for name in list(os.environ):
            is_clouds = name.startswith(("AWS_", "GOOGLE_", "AZURE_"))
            is_other = name.startswith(
                ("IDENTITY_", "MSI_", "IMDS_", "CLOUDSDK_", "BOTO_")
            )
            if is_other or (is_clouds and not name.endswith(kept)):
                patch.delenv(name)
        # It would keep azure-identity, whose own address stays set, from being asked.
        patch.delenv("AZURE_MSI_ENDPOINT")
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, server.url)
        for name in ("HOME", "PATH"):
            patch.setenv(name, str(tmp_path))
        patch.chdir(tmp_path)
        server.set = lambda **env: [patch.setenv(*item) for item in env.items()]
        server.unset = patch.delenv
        yield server
    assert not server.strays


def write(path, content):
    (path := Path(path).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return str(path)


def identity(scheme):
    store, key = store_and_key(f"{scheme}://clips/a")
    return bytes(store.get(key).bytes()).decode()


def write_keys(key):
    keys = f"aws_access_key_id={key}\naws_secret_access_key=s"
    write(".aws/credentials", f"[work]\n{keys}")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.parametrize("has_identity", [True, False])
def test_without_keys_it_is_the_machine_or_else_nobody(cloud, scheme, has_identity):
    cloud.has_identity = has_identity
    cloud.set(AZURE_STORAGE_ACCOUNT="account")
    assert ("machine" if has_identity else "unsigned") in identity(scheme)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_the_machines_identity_can_be_declined(cloud, scheme):
    cloud.set(
        **{f"{name}_SKIP_SIGNATURE": "true" for name in ("AWS", "GOOGLE", "AZURE")}
    )
    cloud.set(AZURE_STORAGE_ACCOUNT="account")
    assert identity(scheme) == "unsigned"


def test_a_profile_signs_for_the_buckets_own_region(cloud):
    write_keys("profile")
    cloud.set(AWS_PROFILE="work", AWS_REGION="us-west-2")
    assert "Credential=profile/" in (signature := identity("s3"))
    assert "/eu-west-3/s3/" in signature


def test_a_profile_may_name_the_endpoint(cloud):
    write_keys("profile")
    write(".aws/config", f"[profile work]\nendpoint_url={cloud.url}")
    cloud.set(AWS_PROFILE="work")
    cloud.unset("AWS_ENDPOINT_URL")
    assert "Credential=profile/" in identity("s3")


def test_single_sign_on_is_never_replaced_by_the_machine(cloud, monkeypatch):
    # botocore chose the folder when it was imported.
    monkeypatch.setattr(SSOProvider, "_SSO_TOKEN_CACHE_DIR", ".aws/sso/cache")
    start = f"{cloud.url}/start"
    options = "sso_region=us-east-1\nsso_account_id=1\nsso_role_name=reader"
    write(".aws/config", f"[profile work]\nsso_start_url={start}\n{options}")
    for profile, cause in [("none", "could not be found"), ("work", "SSO")]:
        cloud.set(AWS_PROFILE=profile)
        with pytest.raises(CredentialsError, match=cause):
            identity("s3")
    name = hashlib.sha1(start.encode()).hexdigest()
    write(f".aws/sso/cache/{name}.json", {"accessToken": "t", "expiresAt": LATER})
    assert "Credential=sso/" in identity("s3")


def test_new_keys_are_taken_up_after_a_refusal(cloud, monkeypatch):
    async def read():
        async with StorageRemote(StorageUrl.parse("s3://clips/a")).get(None) as reply:
            return bytes(await anext(reply.chunks))

    monkeypatch.setattr(storage, "_TRUSTED_SECONDS", 0)
    cloud.set(AWS_PROFILE="work")
    write_keys("revoked")
    with pytest.raises(SourceError, match="denies"):
        wait_for(start_fetching(read()))
    write_keys("renewed")
    assert b"Credential=renewed/" in wait_for(start_fetching(read()))


@pytest.mark.parametrize("is_named", [True, False])
def test_googles_federated_files(cloud, is_named):
    content = {
        "type": "external_account",
        "audience": "//iam.test/projects/1/locations/global/workloadIdentityPools/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/sts",
        "credential_source": {"file": write("token", "jwt")},
    }
    if is_named:
        cloud.set(GOOGLE_APPLICATION_CREDENTIALS=write("file.json", content))
    else:
        write(".config/gcloud/application_default_credentials.json", content)
    assert identity("gs") == "Bearer federated"


def test_a_service_account_needs_no_token_server(cloud):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )
    content = {"type": "service_account", "client_email": "me@iam.test"}
    content |= {"private_key": key.decode(), "private_key_id": "1"}
    cloud.set(GOOGLE_APPLICATION_CREDENTIALS=write("file.json", content))
    assert identity("gs").startswith("Bearer ey")


@pytest.mark.parametrize("content", [None, "{", {"type": "other"}])
def test_a_bad_file_is_never_replaced_by_the_machine(cloud, content):
    cloud.set(GOOGLE_APPLICATION_CREDENTIALS=write("a", content) if content else "a")
    with pytest.raises(CredentialsError, match="gs://clips"):
        identity("gs")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ACCOUNT": "me", "KEY": "ZHVtbXk="}, "SharedKey me:"),
        ({"ACCOUNT": "me", "SAS_TOKEN": "?sv=1&sig=a%2B"}, "sv=1&sig=a%2B"),
        ({"CONNECTION_STRING": "AccountName=me;AccountKey=ZHVtbXk=;"}, "SharedKey me:"),
        ({"CONNECTION_STRING": "SharedAccessSignature=sv=1&sig=a;"}, "sv=1&sig=a"),
    ],
)
def test_azures_usual_variables(cloud, variables, expected):
    for name, value in variables.items():
        value += f"BlobEndpoint={cloud.url}/me" * (name == "CONNECTION_STRING")
        cloud.set(**{f"AZURE_STORAGE_{name}": value})
    assert identity("az").startswith(expected)


def test_az_login_comes_before_the_machine(cloud):
    token = {"accessToken": "user", "expires_on": int(time.time()) + 3600}
    os.chmod(write("az", f"#!/bin/sh\necho '{json.dumps(token)}'"), 0o700)
    cloud.set(AZURE_STORAGE_ACCOUNT="me")
    assert identity("az") == "Bearer user"


def test_a_bad_connection_string_is_not_quoted(cloud):
    cloud.set(AZURE_STORAGE_CONNECTION_STRING="secret")
    with pytest.raises(CredentialsError, match="malformed") as caught:
        identity("az")
    assert "secret" not in str(caught.value)
