# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: nvdec`: the options and plan of `pynvvideocodec`, without the library."""

from typing import Any

from .nvdec.backend import decode_with
from .nvdec.driver.backend import DRIVER
from .pynvvideocodec import validate_nvdec_options
from .result import DecodedVideo


def decode_nvdec(*args: Any, **options: Any) -> DecodedVideo:
    validate_nvdec_options(options)
    return decode_with(DRIVER, *args, **options)
