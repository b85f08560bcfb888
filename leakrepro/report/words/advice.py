"""The words for why a run is inconclusive and what would settle it, and for what it counted."""

from __future__ import annotations

from leakrepro.report.words.sentences import Sentences

SENTENCES: Sentences = {
    "counted/optimizer": "optimizer steps",
    "counted/loop": "turns of the loop at {where}",
    "counted/loader": "loader batches",
    "counted/line": "passes of {where}",
    "counted/call": "calls of leakrepro.step()",
    "counted/in-worker": "{counted} in a worker",
    "signal/main": "{name}",
    "signal/worker": "its workers' {name}",
    "short/samples": "{steps} {counted} gave too few samples; run at least {length:,} steps",
    "short/steps": "only {steps} {counted} were seen; run at least {length} steps",
    "short/line": "{where} never ran in the main thread; give --step-at a line that runs each step",
    "short/time": (
        "no steps were seen, and too little time; run for at least {seconds:.0f} s, "
        "or mark a step with --step-at FILE:LINE"
    ),
    "before-any-step": (
        "it was stopped before any step was seen, and may not have reached its loop; "
        "run for longer, or mark a step with --step-at FILE:LINE"
    ),
    "still-loading": (
        "the job has made no step yet, and seems to be still loading; report again once it trains"
    ),
    "stopped-in-set-up": (
        "it was stopped in the loop at {where}, which may only be loading data; run for longer, "
        "or give --step-at {where} if that is the main loop"
    ),
    "only-waited": (
        "no steps were seen, and the job only waited for part of its run; give it work to repeat, "
        "or mark a step with --step-at FILE:LINE"
    ),
    "record-cut": (
        "its record is cut short or damaged, as by a full disk or `ulimit -f`; "
        "run it again with --out on a disk that has room"
    ),
    "unreached-bound": (
        "{signal} rises, in a container whose limit may stop it; run to {unit} {length:,}"
    ),
    "unexplained-pages": (
        "{signal} rose {rise:size} in space that was mapped earlier, and no holder was found: a "
        "buffer is being filled, or a library's own allocator leaks; {mend}"
    ),
    "unsettled/late": (
        "{signal} has risen {rise:amount} since {unit} {at:,.0f}, and was still rising at the end; "
        "{mend}"
    ),
    "unsettled/final-phase": (
        "{signal} rose {rise:amount} after the last step, too briefly or unevenly to be sure; "
        "give --step-at a line of the loop that runs there"
    ),
    "run-longer": "run at least {length:,} {unit}s",
    "unsettled/slowing": ("{signal} rises {slope:amount} a {unit}, but ever more slowly; {mend}"),
    "unsettled/few-stairs": (
        "{signal} rose by {size:amount} at a time, too few times to call it periodic; {mend}"
    ),
    "unsettled/uneven": (
        "{signal} rises about {slope:amount} a {unit}, too briefly or unevenly to be sure; {mend}"
    ),
    "unproven-loop": (
        "{signal} rises, but the job was stopped in the loop at {where}, which may only be loading "
        "data; run for longer, or give --step-at {where} if that is the main loop"
    ),
    "young-garbage": (
        "{signal} rose {rise:size} and no holder was found, so it may be garbage that Python has "
        "yet to collect; {mend}"
    ),
    "out-of-room": "the job ran out of room, and no leak was seen by then; give it more memory",
    "no-samples/launched": (
        "{ranks:ranks}: no samples; the launcher's log in logs/ may say why it did not start"
    ),
    "no-samples/watched": (
        "{ranks:ranks}: no samples; the command ran no Python process here for long enough to be "
        "seen"
    ),
    "gpu-owner-unknown": (
        "a GPU's memory rises, and NVML does not say in which process; "
        "run outside the container, or start it with --pid=host"
    ),
}
