# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `vllm replicas` and its clients tell each other, beyond OpenAI's API."""

import aiohttp

REPLICAS_HEADER = "X-vLLM-Replicas"
"""How many replicas there are, so that a client can keep them all busy."""

RETRY_HEADER = "X-Should-Retry"
"""Whether to repeat a failed request. OpenAI's clients heed `false` too."""

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
"""What a request raises if it gets no reply."""
