"""Loops that leak, and whose memory does not rise in a straight line.

awkward_leaks.py SHAPE
"""

import collections
import mmap
import os
import random
import sys
import time

import numpy as np

STEPS = 400
KIB, MIB = 1024, 1024**2
kept, recent = [], collections.deque(maxlen=2 * STEPS)
onset = random.uniform(0.7, 0.9) * STEPS
rare = {random.randrange(start, start + 60) for start in range(40, STEPS - 60, 100)} | {STEPS - 30}


def block(size):
    return np.ones(size, np.uint8)


def pages(flags):
    region = mmap.mmap(-1, 128 * KIB, flags)
    region.write(bytes(len(region)))
    return region


def late_onset(step):
    if step > onset:
        kept.append(block(200 * KIB))


def rare_blocks(step):
    if step in rare:
        kept.append(block(random.randrange(10 * MIB, 16 * MIB)))


def doubling(step):
    if step.bit_count() == 1:
        kept[:] = [block(step * 100 * KIB)]


def each_validation(step):
    if step % 90 > 75:
        kept.append(block(300 * KIB))


def partly_given_back(step):
    kept.append(block(100 * KIB))
    if step == int(onset):
        del kept[::3]


def beside_a_bound(step):
    recent.append(block(100 * KIB))
    kept.append(block(30 * KIB))


def ever_slower(step):
    kept.append(block(int(MIB / (step + 1) ** 0.5)))


def mapped(step):
    kept.append(pages(mmap.MAP_PRIVATE))


def shared(step):
    kept.append(pages(mmap.MAP_SHARED))


def descriptors(step):
    if step in rare:
        os.open(os.devnull, os.O_RDONLY)


work = globals()[sys.argv[1]]
for step in range(STEPS):
    work(step)
    time.sleep(0.002)
