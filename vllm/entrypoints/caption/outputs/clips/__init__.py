# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output's pieces as a training set: a folder of clips, or WebDataset shards."""
