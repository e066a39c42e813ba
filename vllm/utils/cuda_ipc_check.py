# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A program that fails unless one process can lend GPU memory to another.

It lends as `--mm-tensor-ipc torch_shm` does, by pickling a tensor for a spawned
process. Run it by its path: it needs only torch, and vLLM is slow to import.
"""

import multiprocessing
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

FAULT = "Fault: "
"""What begins the line that says why it failed. torch may print others."""
CHECK_SECONDS = 120

# Larger than the blocks that torch's allocator pools, as an arena is.
_BYTES = 32 << 20


def _borrow(lender: Connection) -> None:
    import torch.multiprocessing  # noqa: F401

    try:
        memory = lender.recv()
        first = int(memory[-1])
        lender.send(None)
        # What is written later shows that this is the same memory, and no copy.
        lender.recv()
        seen = [first, int(memory[-1])]
        del memory
        lender.send(None if seen == [1, 2] else f"it read {seen}, not [1, 2]")
    except Exception as error:
        with suppress(OSError):
            lender.send(_first_line(error))


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def lending_fault(device: str) -> str | None:
    """Why memory on `device` cannot be lent, or None if it can."""
    context = multiprocessing.get_context("spawn")
    borrower, other_end = context.Pipe()
    process = context.Process(target=_borrow, args=(other_end,), daemon=True)
    process.start()
    other_end.close()
    try:
        # Only now, so that both processes import it at the same time.
        import torch.multiprocessing

        memory = torch.empty(_BYTES, dtype=torch.uint8, device=device)
        for value, message in ((1, memory), (2, None)):
            # Reading it back waits for the device.
            memory.fill_(value)[-1].item()
            borrower.send(message)
            if fault := borrower.recv():
                return f"In the process that borrows, {fault}"
        return None
    except EOFError:
        return "The process that borrows crashed"
    except Exception as error:
        return _first_line(error)
    finally:
        borrower.close()
        process.join()


def command(device: str) -> list[str]:
    return [sys.executable, "-P", __file__, device]


def fault_in(output: bytes, status: int | None) -> str | None:
    """What a run of this program found. Without a status, it has not ended."""
    if status is None:
        return f"The check did not end within {CHECK_SECONDS} s"
    lines = output.decode(errors="replace").splitlines()
    faults = [line for line in lines if line.startswith(FAULT)] or lines
    last = faults[-1] if faults else f"The check ended with status {status}"
    return last.removeprefix(FAULT) if status else None


def ipc_fault(device: str) -> str | None:
    """Run this program, and wait for what it finds."""
    try:
        done = subprocess.run(
            command(device),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return fault_in(b"", None)
    return fault_in(done.stdout, done.returncode)


if __name__ == "__main__":
    if fault := lending_fault(sys.argv[1]):
        sys.exit(FAULT + fault)
