"""The words for growth that is no leak."""

from __future__ import annotations

from leakrepro.report.words.sentences import Sentences

SENTENCES: Sentences = {
    "warm-up": "rose {size:amount} while warming up, until about {unit} {at:,.0f}",
    "plateau": "rose {size:amount} until about {unit} {at:,.0f}, and has been level since",
    "one-step": "rose {size:amount} once, at {unit} {at:,.0f}",
    "spike": "spiked by {size:amount} at {unit} {at:,.0f}, and came back",
    "sawtooth": (
        "rises by about {size:amount} and is given back, about every {period:number} {unit}s"
    ),
    "sawtooth/workers": (
        "{workers} short-lived workers each rose about {rise:size}, and gave it back when they "
        "were replaced; with longer epochs or persistent workers it would go on rising"
    ),
    "small/slope": "rises {slope:size} a {unit}, which is not above the threshold",
    "small/total": "rises {slope:size} a {unit}, which is too little in all",
    "small/free-space": (
        "malloc's free space rose {rise:size}, too little to tell fragmentation from settling"
    ),
    "preallocated/private": (
        "resident memory rose {rise:size} while nothing new was allocated: "
        "space set aside earlier is being touched, and that ends when it is full"
    ),
    "preallocated/shared": (
        "shared memory rose {rise:size} while nothing new was mapped: "
        "an existing segment is being touched"
    ),
    "mapped-files": (
        "pages of mapped files rose {rise:size}: "
        "they count in RSS, but the kernel drops them when memory is short"
    ),
    "page-cache": (
        "the machine's page cache rose {rise:size}: dashboards count it as used, "
        "but the kernel drops it when memory is short"
    ),
    "flight-recorder": (
        "rose {rise:size} while torch's flight recorder took in {records:,.0f} collectives, and "
        "its buffer is bounded; set TORCH_FR_BUFFER_SIZE=0 to see smaller leaks"
    ),
    "gpu-bookkeeping": (
        "rises {slope:size} a step, no more than torch and the driver spend on what leaks on the "
        "GPU; look again once that is mended"
    ),
    "gpu-unattributed": (
        "{device} as a whole rose {rise:size}; NVML does not say in which process, and it may be "
        "another job's"
    ),
    "shm-unattributed": (
        "/dev/shm as a whole rose {rise:size}, in no process that was sampled throughout; "
        "`ls -lt /dev/shm` shows whether the files are this job's"
    ),
    "other-loop": (
        "rose {slope:size} a turn in the loop at {where}, which was not the one counted; "
        "give --step-at {where} to judge it"
    ),
    "after-last-step": (
        "rose {rise:size} after the last of its {counted}; "
        "if another loop runs there, name it with --step-at to judge it"
    ),
    "peak": "peaked at {peak:size}{step:at-step}, against a usual {usual:size}",
    "slowdown": "a step slowed from {first:duration} to {last:duration} while {causes:and}",
    "slowed-by/memory": "its memory rose {rise:size}",
    "slowed-by/swap": "{rise:size} went to swap",
    "slowed-by/faults": "major page faults went from {early:,.0f} to {late:,.0f} in as many steps",
}
