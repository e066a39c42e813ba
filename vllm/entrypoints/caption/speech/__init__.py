# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find what is spoken in a piece, in passages that a speech model can be given."""
