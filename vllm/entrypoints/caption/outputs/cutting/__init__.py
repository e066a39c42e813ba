# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cut a time range out of a video, as an MP4 with exactly its frames and its sound."""
