# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose an output's lines by a condition in SQL, which DuckDB evaluates."""
