# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm caption`: ask a model about many clips, and keep the answers.

A clip goes through `inputs`, `pieces`, `requests`, `runners` and `outputs`, in that
order, and each of those imports only the ones before it. `job` and `storage` lie below
them all. `resuming` compares an output with the work, and `command` and `api` are the
two ways in.
"""
