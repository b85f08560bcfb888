"""Seeded synthetic series of every shape that the verdict must tell apart."""

import numpy as np

from leakrepro.analysis.trends.series import Series
from leakrepro.probe.recording.recorder import stride_at

KIB, MIB = 1024, 1024**2


def steps_of(rng):
    """The steps that a probe samples: all at first, then ever fewer."""
    total = int(rng.choice([120, 200, 300, 1000, 5000]))
    steps, step = [], 1
    while step <= total:
        steps.append(step)
        step += stride_at(step)
    return np.array(steps, dtype=float)


def noise_of(rng, count, sigma):
    kind = rng.choice(["white", "correlated", "sticky", "skewed"])
    if kind == "skewed":
        return rng.exponential(sigma, count)
    carry = {"white": 0.0, "correlated": 0.7, "sticky": 0.95}[kind]
    values = np.empty(count)
    last = rng.normal(0, sigma)
    for index, shock in enumerate(rng.normal(0, sigma * np.sqrt(1 - carry**2), count)):
        last = values[index] = carry * last + shock
    return values


def flat(rng, x):
    return np.zeros_like(x)


def warm_up(rng, x):
    return rng.uniform(2, 50) * MIB * (1 - np.exp(-x / (x[-1] * rng.uniform(0.005, 0.04))))


def plateau(rng, x):
    return rng.uniform(50, 500) * KIB * np.minimum(x, x[-1] * rng.uniform(0.25, 0.85))


def one_step(rng, x):
    return rng.uniform(2, 50) * MIB * (x > x[-1] * rng.uniform(0.1, 0.97))


def sawtooth(rng, x, longest=0.6):
    period = max(int(x[-1] * rng.uniform(0.03, longest)), 4)
    return rng.uniform(5, 50) * MIB * (x % period) / period


def short_teeth(rng, x):
    return rng.uniform(0.2, 2) * MIB * ((x - 1) % rng.integers(4, 16))


def spike(rng, x):
    y = np.zeros_like(x)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(5, len(x))
        y[at : at + rng.integers(1, 3)] += rng.uniform(10, 100) * MIB
    return y


def filling_cache(rng, x):
    """A fixed set of shapes, each allocating once when first drawn."""
    kinds = int(x[-1] // 15)
    draws = rng.integers(kinds, size=int(x[-1]))
    first_seen = np.sort(np.unique(draws, return_index=True)[1])
    return 300 * KIB * np.searchsorted(first_seen, x).astype(float)


def kept_last_few(rng, x):
    period = int(x[-1] // 10)
    return 8 * MIB * np.minimum(x // period, rng.integers(2, 7))


def random_walk(rng, x):
    return np.cumsum(rng.normal(0, 100 * KIB, len(x)) * np.sqrt(np.diff(x, prepend=0)))


def _rate(rng):
    return rng.uniform(20, 500) * KIB


def steady(rng, x):
    rate = _rate(rng)
    return rate * x, rate


def periodic(rng, x):
    period, size = int(x[-1] / rng.uniform(3.5, 20)), rng.uniform(4, 50) * MIB
    return size * (x // period), size / period


def late_start(rng, x):
    rate = _rate(rng)
    return rate * np.maximum(x - x[-1] * rng.uniform(0.2, 0.6), 0), rate


def _steady_under(cover):
    def shape(rng, x):
        y, rate = steady(rng, x)
        return y + cover(rng, x), rate

    return shape


CLEAN = {
    shape.__name__: shape
    for shape in (
        flat,
        warm_up,
        plateau,
        one_step,
        sawtooth,
        short_teeth,
        spike,
        filling_cache,
        kept_last_few,
        random_walk,
    )
}
LEAKING = {
    "steady": steady,
    "periodic": periodic,
    "late_start": late_start,
    "steady_after_warm_up": _steady_under(warm_up),
    "steady_with_one_step": _steady_under(one_step),
    "steady_with_spikes": _steady_under(spike),
    "steady_under_sawtooth": _steady_under(lambda rng, x: sawtooth(rng, x, longest=0.25)),
}


def late_onset(rng, x):
    return _rate(rng) * np.maximum(x - x[-1] * rng.uniform(0.6, 0.93), 0)


def rare_blocks(rng, x):
    """Two to six, at uneven gaps. The next is not yet due when the run ends."""
    at = np.cumsum(rng.uniform(0.5, 1.5, rng.integers(2, 7)))
    at *= x[-1] / (at[-1] + rng.uniform(0.1, 0.5))
    sizes = rng.uniform(8, 60) * MIB * rng.uniform(0.7, 1.3, len(at))
    return (x[:, None] > at) @ sizes


def doubling(rng, x):
    factor, first = rng.choice([1.5, 2]), rng.uniform(1, 8)
    return _rate(rng) * first * factor ** np.ceil(np.log(np.maximum(x / first, 1)) / np.log(factor))


def on_and_off(rng, x):
    """It leaks in one phase of each epoch, such as validation."""
    period, share = x[-1] / rng.uniform(2.5, 8), rng.uniform(0.1, 0.4)
    inside = np.maximum(x % period - (1 - share) * period, 0)
    return _rate(rng) * 4 * (x // period * share * period + inside)


def partly_given_back(rng, x):
    rate, at = _rate(rng), x[-1] * rng.uniform(0.3, 0.98)
    return rate * x - rng.uniform(0.1, 0.5) * rate * at * (x > at)


def ever_slower(rng, x):
    return _rate(rng) * x[-1] * (x / x[-1]) ** rng.uniform(0.4, 0.9)


def ever_faster(rng, x):
    return _rate(rng) * x[-1] * (x / x[-1]) ** rng.uniform(2, 6)


def resumed(rng, x):
    return plateau(rng, np.minimum(x, x[-1] / 2)) + late_onset(rng, x)


def two_at_once(rng, x):
    return steady(rng, x)[0] + rare_blocks(rng, x)


# Still growing at the end, at no one rate.
UNSTOPPED = {
    shape.__name__: shape
    for shape in (
        late_onset,
        rare_blocks,
        doubling,
        on_and_off,
        partly_given_back,
        ever_slower,
        ever_faster,
        resumed,
        two_at_once,
    )
}


def draw(name, seed):
    """A series of this shape, with noise, and the slope that it ends on, if it has one."""
    rng = np.random.default_rng([seed, *name.encode()])
    x = steps_of(rng)
    if name in LEAKING:
        y, rate = LEAKING[name](rng, x)
    else:
        y, rate = (CLEAN | UNSTOPPED)[name](rng, x), 0.0 if name in CLEAN else None
    sigma = rng.choice([0.2, 5, 50]) * KIB
    return Series(x, 200 * MIB + y + noise_of(rng, len(x), sigma)), rate
