"""Run in a process of its own, which is why it is not in the test's module."""

import os
import sys
from itertools import count

import rowcall_jobs


def run_and_die(job, step):
    """Dies just before the file system's `step`th move or removal since the first answer."""
    steps = count()
    started = []

    def hook(event, arguments):
        if started and event in ("os.rename", "os.remove") and next(steps) == step:
            os._exit(9)

    sys.addaudithook(hook)
    rowcall_jobs.run(job, progress=started.append)
