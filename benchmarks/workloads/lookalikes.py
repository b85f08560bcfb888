"""Loops that do not leak, and whose memory looks as if they did.

lookalikes.py SHAPE
"""

import collections
import functools
import mmap
import random
import sys
import tempfile
import time

import numpy as np

STEPS = 400
KIB, MIB = 1024, 1024**2


def replay_buffer():
    recent = collections.deque(maxlen=2 * STEPS)
    return lambda step: recent.append(np.ones(8 * KIB))


def trimmed_list():
    recent, room = [], 2 * STEPS

    def remember(step):
        recent.append(np.ones(8 * KIB))
        if len(recent) > room:
            del recent[0]

    return remember


def cache():
    load = functools.lru_cache(maxsize=150)(lambda key: bytearray(100 * KIB))
    return lambda step: load(random.randrange(10_000))


def epochs():
    outputs = []
    return lambda step: outputs.append(np.ones(16 * KIB)) if step % 50 else outputs.clear()


def preallocated():
    results = np.empty((2 * STEPS, 16 * KIB))
    return lambda step: results[step].fill(step)


def mapped_file():
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(bytes(STEPS * 128 * KIB))
        file.flush()
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return lambda step: data[step * 128 * KIB : (step + 1) * 128 * KIB]


def late_table():
    tables = []
    return lambda step: step == STEPS // 2 and tables.append(np.ones(4 * MIB))


def vocabulary():
    seen = {}
    return lambda step: [seen.setdefault(random.randrange(600), bytes(KIB)) for _ in range(40)]


def uneven_batches():
    batch = {}
    return lambda step: batch.update(pixels=np.ones(random.randrange(KIB, MIB)))


work = globals()[sys.argv[1]]()
for step in range(STEPS):
    work(step)
    time.sleep(0.002)
