# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from .harness import fake_engine, in_own_folder  # noqa: F401
