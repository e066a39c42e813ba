# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""nginx in front of replicas, with a configuration and a folder of its own."""

import os
import pwd
import resource
import shutil
from collections.abc import Sequence
from pathlib import Path

from vllm import envs

from .protocol import REPLICAS_HEADER

TRIED_HEADER = "X-vLLM-Tried"
"""What nginx did with a request: statuses|bytes sent|bytes received|replicas."""

_TEMPORARY = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
_CONFIG = """\
daemon off;
{user}
pid {pid};
# At `warn` it would log each upload that it spools.
error_log stderr error;
worker_processes {workers};
worker_rlimit_nofile {files};
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    # An upload is spooled in large writes, and sent on without a copy.
    client_body_buffer_size 512k;
    sendfile on;
    {temporary}
    upstream replicas {{
        zone replicas 1m;
        least_conn;
        {servers}
    }}
    server {{
        listen {address};
        client_max_body_size {body_mb}m;
        # `vllm caption` keeps as many clips in flight as this calls for.
        add_header {replicas_header} {replicas} always;
        proxy_http_version 1.1;
        proxy_buffering off;
        proxy_read_timeout 1h;
        proxy_send_timeout 1h;
        location / {{
            proxy_pass http://replicas;
            proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_header;
            {on_failure}
        }}
        location /metrics {{ proxy_pass {metrics}; }}
        {hand_over}
    }}
    map $http_upgrade $connection_header {{
        default upgrade;
        "" close;
    }}
}}
"""
_RETRY_ONCE = """\
proxy_next_upstream error non_idempotent;
            # No more, or a request that crashes a replica would crash them all.
            proxy_next_upstream_tries 2;"""
_ON_FAILURE = """\
# A POST goes on to the next replica only while none has accepted it.
            proxy_next_upstream error;
            proxy_intercept_errors on;
            error_page 500 502 503 = @failed;"""
_HAND_OVER = """\
location @failed {{
            # nginx's own error, as when it cannot spool the body.
            if ($upstream_addr = "") {{ return 500; }}
            if ($http_upgrade ~* websocket) {{ return 502; }}
            set $tried "$upstream_status|$upstream_bytes_sent";
            set $tried "$tried|$upstream_bytes_received|$upstream_addr";
            proxy_pass {retrier};
            proxy_set_header Host $http_host;
            proxy_set_header {header} $tried;
        }}"""


def find_nginx() -> str | None:
    # Debian leaves /usr/sbin off an ordinary user's PATH.
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def _quoted(text: object) -> str:
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def nginx_config(
    address: str,
    sockets: Sequence[Path],
    pid_file: Path,
    metrics: Path,
    retrier: Path | None = None,
) -> str:
    """The configuration. `pid_file` appears once it listens, beside its other files.

    The socket `metrics` answers `/metrics`. A request that a replica fails goes to the
    socket `retrier`. Without that, nginx tries one other replica, and only if the
    connection failed.
    """
    hand_over = _HAND_OVER.format(
        retrier=_quoted(f"http://unix:{retrier}:"), header=TRIED_HEADER
    )
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    largest = envs.VLLM_MAX_VIDEO_FILESIZE_MB
    return _CONFIG.format(
        # Root's workers would run as nobody, who cannot reach the sockets.
        user=f"user {pwd.getpwuid(0).pw_name};" if os.geteuid() == 0 else "",
        pid=_quoted(pid_file),
        workers=max(2, len(sockets)),
        files=files,
        connections=files // 2,
        temporary="\n    ".join(
            f"{kind}_temp_path {_quoted(pid_file.with_name(kind))};"
            for kind in _TEMPORARY
        ),
        servers="\n        ".join(
            f"server {_quoted(f'unix:{socket}')} fail_timeout=2s;" for socket in sockets
        ),
        address=_quoted(address),
        body_mb=largest * 4 // 3 + 16 if largest > 0 else 0,
        replicas_header=REPLICAS_HEADER,
        replicas=len(sockets),
        metrics=_quoted(f"http://unix:{metrics}:"),
        on_failure=_ON_FAILURE if retrier else _RETRY_ONCE,
        hand_over=hand_over if retrier else "",
    )
