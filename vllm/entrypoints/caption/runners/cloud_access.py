# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give the engines on other machines the credentials with which the command was run."""

import configparser
import io
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

# These lead to a machine's own identity or files, so each machine keeps its own.
_OF_THE_MACHINE = (
    *("AWS_CA_BUNDLE", "AWS_CONTAINER_", "AWS_EC2_", "AWS_METADATA_"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_ROLE_", "AWS_WEB_IDENTITY_"),
    *("AZURE_FEDERATED_", "AZURE_IDENTITY_ENDPOINT", "AZURE_MSI_", "AZURE_POD_"),
)
_AWS_IDENTITY = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
)
_NAMING_FILES = (
    *("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"),
    "AZURE_CLIENT_CERTIFICATE_PATH",
)


def _aws_files() -> dict[str, bytes]:
    """Of the profiles, only the chosen one and those from which it takes its role."""
    files = {}
    for name, usual in [("CONFIG", "config"), ("SHARED_CREDENTIALS", "credentials")]:
        path = os.getenv(variable := f"AWS_{name}_FILE", f"~/.aws/{usual}")
        files[variable] = configparser.RawConfigParser()
        files[variable].read(os.path.expanduser(path))
    chain = [os.getenv("AWS_PROFILE") or os.getenv("AWS_DEFAULT_PROFILE") or "default"]
    kept = set()
    for profile in chain:
        kept |= (sections := {profile, f"profile {profile}"})
        chain += {
            file.get(section, "source_profile", fallback=profile)
            for file in files.values()
            for section in sections
        }.difference(chain)
    contents = {}
    for variable, file in files.items():
        for section in set(file.sections()) - kept:
            if not section.startswith(("sso-session ", "services ")):
                file.remove_section(section)
        if file.sections():
            file.write(text := io.StringIO())
            contents[variable] = text.getvalue().encode()
    return contents


@dataclass
class CloudAccess:
    """It travels as an argument, since Ray's dashboard shows a runtime environment."""

    variables: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """Contents, by the variable that names the file."""

    @classmethod
    def of_this_process(cls, schemes: Collection[str]) -> "CloudAccess":
        """Only for the clouds whose URL schemes are given."""
        from vllm.multimodal.sources import credentials

        prefixes = tuple(
            p for s, p in credentials.VARIABLE_PREFIXES.items() if s in schemes
        )
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(prefixes) and not name.startswith(_OF_THE_MACHINE)
        }
        paths = {name: variables[name] for name in _NAMING_FILES if name in variables}
        if "gs" in schemes and (file := credentials.google_credentials_file()):
            paths["GOOGLE_APPLICATION_CREDENTIALS"] = str(file)
        files = {n: Path(p).read_bytes() for n, p in paths.items() if os.path.isfile(p)}
        return cls(variables, files | (_aws_files() if "s3" in schemes else {}))

    def take_on(self) -> None:
        """For this process and its children. The files stay in its memory."""
        # A node's keys would win over the profile, or be mixed with the given ones.
        if self.variables.keys() & _AWS_IDENTITY:
            for name in _AWS_IDENTITY:
                os.environ.pop(name, None)
        os.environ.update(self.variables)
        for name, content in self.files.items():
            os.write(file := os.memfd_create(name), content)
            os.environ[name] = f"/proc/{os.getpid()}/fd/{file}"
