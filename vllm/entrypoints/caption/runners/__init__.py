# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The fourth stage: getting each request answered, by an engine or a server."""

from .engines import LocalRunner, Runner, ServerRunner, model_name, own_engine

__all__ = ["LocalRunner", "Runner", "ServerRunner", "model_name", "own_engine"]
