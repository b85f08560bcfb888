"""The numbers that have a say in a verdict, each with its reason.

A resource's least growth is in `probe.resources`, a framework's sizes are in `frameworks`, and the
constants of the statistics are in `trends.slope`.
"""

from leakrepro.probe.resources import MIB

# How much of a run is needed.

# Below these, a warm-up cannot be told from what follows it.
MIN_STEPS = 30
MIN_SECONDS = 3.0
# Two samples for each of the fewest blocks that a fit takes, and two to spare.
MIN_SAMPLES = 12
# Every program allocates in this share of its steps.
START_UP_SHARE = 0.03
# This many new modules between two samples are an import, whose growth is no leak.
IMPORT_BURST = 10
# A loop was set-up if the program went on without one for this long, and for twice the loop's time.
SECONDS_AFTER_SET_UP = 2.0
# From outside, a script's end shows only as memory being freed, in its last seconds or last tenth.
TEARDOWN_SECONDS = 2.0
TEARDOWN_SHARE = 0.1
# The probe samples at least once a second, so a journal that is silent for this long was cut off.
MOST_SILENT_SECONDS = 5.0
# A job without steps is at work if it uses this much CPU time in each quarter of its run. A
# sleeping one shows a few microseconds, from reading two clocks one after the other.
LEAST_WORK_MICROSECONDS = 200

# What stands out from noise.

# A change is real at this many times the scatter of single samples: never by chance in a run.
NOISE_FACTOR = 6
# In a series without noise, it must still be this share of what the threshold allows in a run,
SHARE_OF_THRESHOLD = 1 / 20
# or this share of the resource's least growth.
SHARE_OF_LEAST_GROWTH = 1 / 8
# A rise is clear, and a spike worth naming, at this many of the smallest real changes.
CLEAR_RISE = 4
CLEAR_SPIKE = 2
# Samples by time catch a step's passing allocations, so they must show this much.
LEAST_GROWTH_BY_TIME = MIB
# An export or a summary takes a few MiB, so a phase beside the steps must show this much,
LEAST_GROWTH_IN_A_PHASE = 8 * MIB
# and this much if it is over in less than MIN_SECONDS.
LEAST_GROWTH_IN_A_BRIEF_PHASE = 32 * MIB
# A worker is judged with its rank if it lives between these shares of the run. A loader's workers
# finish a few batches ahead of the rank.
STANDING_FROM = 0.6
STANDING_UNTIL = 0.8
# Fewer added workers than three are a second loader, and no pile-up.
LEAST_PILE_UP = 2.5

# Whether growth goes on, or has stopped.

# A leak must have gone on for this share of the run: a cache may fill for less.
LEAK_SHARE = 0.33
# Growth has stopped once it has paused for this share of the run,
PLATEAU_SHARE = 0.08
# and for this many times its longest earlier pause.
PATIENCE = 2
# Growth whose second half is less steep than this share of its first may be levelling off.
SLOWING = 0.75
# Copy-on-access always slows, as fewer shared pages are left. Below this it is nearly over.
SLOWING_OF_COPYING = 0.5
# The shares of a run at which a warm-up may end, and at which a late leak may begin.
EARLY_STARTS = (0.0, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5)
LATE_STARTS = (0.58, 0.66, 0.75, 0.85)
# A first validation and a first checkpoint each allocate once.
MOST_ONE_OFF_STEPS = 2
# Such a step is this many times larger than any other, and over within this share of the samples.
ONE_OFF_FACTOR = 3
SUDDEN_SHARE = 0.02
# Lasting jumps whose sizes are within this factor may have one cause, even an array that doubles.
ALIKE_JUMPS = 2.5
# Smaller ones are made by any lazy table or cache in a library.
LEAST_REPEATED_JUMP = MIB
# Two stairs may be chance. So may fewer than eight at uneven gaps, or five rising peaks.
LEAST_REGULAR_STAIRS = 3
LEAST_IRREGULAR_STAIRS = 8
LEAST_RISING_PEAKS = 5
# Stairs are regular if their gaps differ by this share. Few stairs fall into step by chance, so
# under five must match more closely.
STAIR_SLACK = 0.25
STAIR_SLACK_OF_FEW = 0.1
FEW_STAIRS = 5
# A checkpoint's first stair comes one period into the run, give or take this share of it.
FIRST_STAIR_SLACK = 0.15
# Uneven stairs keep coming if this share of them lies in the second half, and one in the last
# quarter. A cache that fills has fewer there.
LATE_STAIRS = 0.3
# The next stair is overdue after this many usual gaps, or this many of the longest if they vary.
OVERDUE_REGULAR = 1.2
OVERDUE_IRREGULAR = 1.5
# A series is a staircase if its stairs carry this share of what a steady rise leaves unexplained.
STAIRS_CARRY = 0.7
# The teeth of one sawtooth differ in length and depth by no more than this share.
TOOTH_SLACK = 0.3

# What explains growth.

# RSS overstates what is allocated by up to twice. Beyond this factor it shows something else.
RSS_OVER_HEAP = 3
# A rise is of whole huge pages if it is within this share of one of being so.
HUGE_PAGE_SLACK = 0.02
# One counter accounts for another's rise if it rose by this share of it.
ACCOUNTS_FOR = 0.5
# Free space grows without end only between blocks that are kept. With none, malloc may still take
# some 100 MiB before it settles.
LEAST_FRAGMENTATION = 128 * MIB
LEAST_PINNED_FRAGMENTATION = 32 * MIB
# Blocks are being kept if the heap rises by malloc's smallest one at every second step.
PINNING_BYTES = 16
# The GPU's driver counts in pages of 2 MiB.
LEAST_DRIVER_GROWTH = 6 * MIB
# Python collects its younger generations after some 8,000 new containers.
MOST_YOUNG_GARBAGE = MIB
# Garbage that reaches this before it is collected ends jobs, as a leak does.
MOST_HARMLESS_GARBAGE = 256 * MIB
# Sizes of objects are estimates, so those that are bounded may leave this share unexplained.
ESTIMATE_ERROR = 0.15
# Over the few steps between snapshots, rates within this factor are the same rate.
SAME_RATE = 1.3
# A bound is refuted if growth went on past it at this share of its rate.
REFUTES_A_BOUND = 0.7
# The flight recorder keeps no Python objects, so growth of which they explain this share is not
# its own. Once it is full, this share of the run must be left to judge.
OBJECTS_BESIDE_RECORDER = 0.25
SHARE_AFTER_RECORDER = 0.25
# What a tracing window leaves behind, and a snapshot: mostly blocks in malloc's per-thread cache.
MOST_OF_A_WINDOW = 2 * MIB
MOST_OF_A_SNAPSHOT = MIB // 16
