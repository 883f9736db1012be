"""Repeats an action, and insists that memory stays flat."""

import gc
import resource
import sys
from pathlib import Path

# Resident memory moves by pages and arenas. One small block a round exceeds this in 10^4 rounds.
SLACK_BYTES = 256 << 10


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def check_flat(action, rounds):
    """Python's own blocks are counted exactly, and the runtime's through resident memory."""
    gc.disable()
    for _ in range(max(rounds // 10, 200)):
        action()
    # The heap may spread a little further before it settles. A leak never does.
    for _ in range(3):
        gc.collect()
        blocks, resident = sys.getallocatedblocks(), resident_bytes()
        for _ in range(rounds):
            action()
        grown = resident_bytes() - resident
        if grown < SLACK_BYTES:
            break
    assert grown < SLACK_BYTES, f"grew by {grown:,} bytes"
    gc.collect()
    grown = sys.getallocatedblocks() - blocks
    assert grown < min(rounds // 2, 1000), f"grew by {grown:,} blocks"


def failing(error, call, *arguments, **options):
    def action():
        try:
            call(*arguments, **options)
        except error:
            return
        raise AssertionError(f"{call} did not raise")

    return action


def in_turn(*actions):
    return lambda: [action() for action in actions]
