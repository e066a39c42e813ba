# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What an engine on another machine is given. No request is made."""

import os
from pathlib import Path
from unittest.mock import patch

import botocore.session

from vllm.entrypoints.caption.runners.cloud_access import CloudAccess

KEYS = "aws_access_key_id={}\naws_secret_access_key=s\n"


def test_the_chosen_credentials_travel_and_no_others(tmp_path):
    (aws := tmp_path / ".aws").mkdir()
    (aws / "config").write_text("[profile work]\nrole_arn=r\nsource_profile=base\n")
    keys = f"[base]\n{KEYS.format('base')}[private]\n{KEYS.format('unrelated')}"
    (aws / "credentials").write_text(keys)
    (google := tmp_path / "google.json").write_text("{}")
    command = {
        "HOME": str(tmp_path),
        "AWS_PROFILE": "work",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "unrelated",
        "AZURE_STORAGE_KEY": "unrelated",
        "GOOGLE_APPLICATION_CREDENTIALS": str(google),
    }
    with patch.dict(os.environ, command, clear=True):
        sent = CloudAccess.of_this_process({"s3", "gs"})
    assert "unrelated" not in repr(vars(sent))
    google.unlink()

    node = {"HOME": str(tmp_path / "none"), "AWS_ACCESS_KEY_ID": "the node's"}
    with patch.dict(os.environ, node, clear=True):
        sent.take_on()
        session = botocore.session.Session()
        assert session.get_scoped_config()["source_profile"] == "base"
        assert session.full_config["profiles"]["base"]["aws_access_key_id"] == "base"
        assert "AWS_ACCESS_KEY_ID" not in os.environ
        assert Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read_text() == "{}"
