# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep a URL's signature, token and password out of messages."""

import aiohttp
import regex as re

_USER = re.compile(r"(?<=://)[^/\s]*@")
# The `requests` library shows a URL without its scheme and host. People leave spaces in
# a URL's path and in its fields.
_QUERY = re.compile(
    r"""\?(?:(?<=/[^\s?]*\?)|(?=[\w-]+=))"""
    r"""(?:[^\s"]* [^\n"?&]{0,200}&(?=[\w-]+=))*[^\s"]*[^\s'".,:)]"""
)


def without_secrets(text: str) -> str:
    """`text`, less the user part and the whole query of each URL in it."""
    return _QUERY.sub("?...", _USER.sub("", text))


def remove_secrets(error: BaseException) -> None:
    """Edit `error` and its causes, which keep their types and may be logged whole."""
    waiting, seen = [error], set()
    while waiting:
        if id(error := waiting.pop()) in seen:
            continue
        seen.add(id(error))
        error.args = tuple(
            without_secrets(a) if isinstance(a, str) else a for a in error.args
        )
        if isinstance(error, aiohttp.ClientResponseError) and error.request_info:
            info = error.request_info
            url = info.real_url.with_user(None).with_query(None)
            error.request_info = info._replace(url=url, real_url=url)
        linked = (error.__cause__, error.__context__, *error.args)
        waiting += [other for other in linked if isinstance(other, BaseException)]
