# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What every media item goes through: waits, timings, repeats and start-up checks."""
