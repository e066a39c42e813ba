# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Inputs that have no end: cameras, files that grow and folders that fill.

A stream goes through `connection`, `frames`, `cutter` and `short_files`. `camera` and
`following` turn its windows into tasks, which wait in the `backlog` for the model.
`session` runs them all.
"""
