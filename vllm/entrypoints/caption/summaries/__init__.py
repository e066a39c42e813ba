# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The last stage: from the lines of a recording's pieces to one that sums them up."""
