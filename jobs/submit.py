"""Runs a job file on the Spark that started this script: `spark-submit jobs/submit.py JOB`."""

import sys

from rowcall_jobs.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
