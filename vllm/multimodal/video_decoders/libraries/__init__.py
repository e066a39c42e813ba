# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Hold the decoding libraries of vLLM's own backends to the index and the fit."""
