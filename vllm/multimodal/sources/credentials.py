# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a bucket with the credentials that its cloud's own tools would use.

obstore alone reads a few variables, and else takes the machine's identity even if the
user has chosen another. So each cloud's library finds the credentials, and obstore's
provider for it renews them. Where there are none at all, requests go unsigned.
"""

import json
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore.store
import requests

from vllm.logger import init_logger
from vllm.utils.url_secrets import without_secrets

logger = init_logger(__name__)

VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "timeout"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "user_agent"),
)
# obstore renews five minutes early, so it asks each minute. botocore knows the expiry.
_AWS_LIFETIME = timedelta(minutes=6)
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
# With any of these, obstore knows what to do.
_GOOGLE_CHOICES = (
    "GOOGLE_BEARER_TOKEN",
    *(f"GOOGLE_SERVICE_ACCOUNT{end}" for end in ("", "_PATH", "_KEY")),
)
_AZURE_CHOICES = (
    *(f"AZURE_STORAGE_{kind}_KEY" for kind in ("ACCOUNT", "ACCESS", "MASTER", "SAS")),
    *(f"AZURE_STORAGE_{end}" for end in ("SAS_TOKEN", "TOKEN", "CLIENT_ID")),
    *(f"AZURE_{end}" for end in ("CLIENT_SECRET", "FEDERATED_TOKEN_FILE")),
    *(f"AZURE_{end}" for end in ("MSI_ENDPOINT", "IDENTITY_ENDPOINT", "OBJECT_ID")),
    *(f"AZURE_{end}" for end in ("MSI_RESOURCE_ID", "CREDENTIAL_TYPE")),
    "AZURE_FABRIC_TOKEN_SERVICE_URL",
)
_AZURE_SWITCHES = (
    "AZURE_SKIP_SIGNATURE",
    "AZURE_STORAGE_USE_EMULATOR",
    "AZURE_USE_AZURE_CLI",
)


class CredentialsError(ValueError):
    """The credentials that were chosen cannot be used. No others take their place."""


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.getenv, names)), None)


def _is_on(name: str) -> bool:
    return os.getenv(name, "").lower() in ("1", "true", "on", "yes", "y")


def _unsigned(url: str) -> dict[str, Any]:
    logger.info_once("There are no credentials for %s. Trying it as public.", url)
    return {"skip_signature": True}


def _region_of(bucket_url: str) -> str | None:
    """S3 names it in every reply, even in the refusal of an unsigned request."""
    with suppress(requests.RequestException):
        return requests.head(bucket_url, timeout=3).headers.get("x-amz-bucket-region")
    return None


def _s3_options(bucket: str) -> dict[str, Any]:
    import botocore.session
    from botocore.config import Config
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = botocore.session.Session()
    if metadata := os.getenv("AWS_METADATA_ENDPOINT"):
        session.set_config_variable("ec2_metadata_service_endpoint", metadata)
    region = os.getenv("AWS_REGION") or session.get_config_variable("region")
    session.set_config_variable("region", region := region or "us-east-1")
    options: dict[str, Any] = {"skip_signature": True}
    if not _is_on("AWS_SKIP_SIGNATURE"):
        if session.get_credentials() is None:
            options = _unsigned(f"s3://{bucket}")
        else:
            (provider := Boto3CredentialProvider(session, ttl=_AWS_LIFETIME))()
            options = {"credential_provider": provider}

    def endpoint_in(region: str) -> str:
        given = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        unsigned = Config(signature_version=botocore.UNSIGNED)
        client = session.create_client(
            "s3", region, endpoint_url=given, config=unsigned
        )
        return client.meta.endpoint_url.rstrip("/")

    region = _region_of(f"{endpoint_in(region)}/{bucket}") or region
    endpoint = endpoint_in(region)
    # A profile may name one, and China's regions have their own.
    usual = ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com")
    if endpoint not in usual:
        options["endpoint"] = endpoint
    return options | {"region": region}


def google_credentials_file() -> Path | None:
    """The one that Google's libraries would read."""
    if named := os.getenv("GOOGLE_APPLICATION_CREDENTIALS"):
        return Path(named)
    folder = os.getenv("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    file = Path(folder, "application_default_credentials.json")
    return file if os.path.isfile(file) else None


def _google_options(bucket: str) -> dict[str, Any]:
    if _is_on("GOOGLE_SKIP_SIGNATURE") or _variable(*_GOOGLE_CHOICES):
        return {}
    file = google_credentials_file()
    if file and json.loads(file.read_bytes()).get("type") == "service_account":
        # obstore signs with the key itself, and so needs no token server.
        return {"application_credentials": str(file)}

    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import DefaultCredentialsError
    from obstore.auth.google import GoogleCredentialProvider

    try:
        # Given scopes, it would ask another service for a project that we do not need.
        found, _ = google.auth.default()
    except DefaultCredentialsError:
        if file:
            raise
        return _unsigned(f"gs://{bucket}")
    scoped = with_scopes_if_required(found, _GOOGLE_SCOPES)
    (provider := GoogleCredentialProvider(scoped))()
    return {"credential_provider": provider}


def _from_connection_string(text: str) -> dict[str, Any]:
    from azure.core.utils import parse_connection_string

    fields = parse_connection_string(text)
    if fields.get("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": True}
    account, endpoint = fields.get("accountname"), fields.get("blobendpoint")
    if not (account or endpoint):
        raise ValueError("The connection string names no account and no endpoint.")
    protocol = fields.get("defaultendpointsprotocol", "https")
    suffix = fields.get("endpointsuffix", "core.windows.net")
    return {
        # obstore insists on a name, which only a key's signature uses.
        "account_name": account or "unnamed",
        "endpoint": endpoint or f"{protocol}://{account}.blob.{suffix}",
        "account_key": fields.get("accountkey"),
        "sas_key": fields.get("sharedaccesssignature"),
    }


def _azure_identity(container: str) -> dict[str, Any]:
    """`az login` comes before the machine's identity, as it does for `az`."""
    from azure.core.exceptions import ClientAuthenticationError
    from azure.identity import (
        AzureCliCredential,
        CredentialUnavailableError,
        DefaultAzureCredential,
    )
    from obstore.auth.azure import AzureCredentialProvider

    if not (is_chosen := os.getenv("AZURE_CLIENT_ID")):
        with suppress(CredentialUnavailableError):
            (provider := AzureCredentialProvider(AzureCliCredential()))()
            return {"credential_provider": provider}
    try:
        others = DefaultAzureCredential(exclude_cli_credential=True)
        (provider := AzureCredentialProvider(others))()
    except ClientAuthenticationError:
        if is_chosen:
            raise
        return _unsigned(f"az://{container}")
    return {"credential_provider": provider}


def _azure_options(container: str) -> dict[str, Any]:
    if text := os.getenv("AZURE_STORAGE_CONNECTION_STRING"):
        options = _from_connection_string(text)
    else:
        options = {
            "account_name": _variable(
                "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"
            ),
            "account_key": _variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
            "endpoint": _variable(
                "AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"
            ),
        }
    options = {name: value for name, value in options.items() if value}
    is_settled = options.keys() & {"account_key", "sas_key", "use_emulator"}
    if not (
        is_settled or _variable(*_AZURE_CHOICES) or any(map(_is_on, _AZURE_SWITCHES))
    ):
        if "account_name" not in options:
            raise ValueError("Name the account in AZURE_STORAGE_ACCOUNT.")
        options |= _azure_identity(container)
    return options


def _client_options(scheme: str, endpoint: str, timeout: timedelta | None) -> Any:
    """Options that are given replace all those of the environment."""
    prefix = VARIABLE_PREFIXES[scheme]
    given = {name: os.getenv(prefix + name.upper()) for name in _CLIENT_OPTIONS}
    options: dict[str, Any] = {"timeout": timeout} if timeout else {}
    # The clouds' tools need no leave to use such an endpoint.
    if endpoint.startswith("http://") and not given["allow_http"]:
        options["allow_http"] = True
    return {n: v for n, v in given.items() if v} | options if options else None


def open_bucket(
    scheme: str, bucket: str, timeout: timedelta | None = None
) -> "obstore.store.ObjectStore":
    """It may wait for the cloud's token and metadata services.

    `timeout` is for each request to the bucket.
    """
    find = {"s3": _s3_options, "gs": _google_options, "az": _azure_options}[scheme]
    try:
        options = find(bucket)
        endpoint = (
            _variable("GOOGLE_BASE_URL") if scheme == "gs" else options.get("endpoint")
        )
        options["client_options"] = _client_options(scheme, endpoint or "", timeout)
        return obstore.store.from_url(f"{scheme}://{bucket}", **options)
    except Exception as error:  # Four libraries, whose errors have no common base.
        cause = without_secrets(str(error).partition("\n")[0])
        message = f"The credentials for {scheme}://{bucket} do not work: {cause}"
        raise CredentialsError(message) from None
