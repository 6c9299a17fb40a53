"""The adaptive window on endpoints drawn from seeds, in simulated time."""

import argparse
import statistics

from tests.support.simulation import draw_case, simulate

TARGET_SHARE = 0.8


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.windows", description=__doc__)
    parser.add_argument("--first", type=int, default=3000, help="seeds below 3000 were tuned on")
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()

    outcomes = []
    for seed in range(options.first, options.first + options.count):
        endpoint, tasks, rows = draw_case(seed)
        outcome = simulate(endpoint, rows, tasks=tasks, seed=seed)
        outcomes.append(outcome)
        if outcome.share < TARGET_SHARE or outcome.timeouts:
            print(f"seed {seed}: share {outcome.share:.2f}, {outcome.timeouts} timeouts")
            print(f"  {rows} rows, {tasks} tasks, {endpoint}", flush=True)

    shares = [outcome.share for outcome in outcomes]
    refusals = [outcome.refusals_per_row for outcome in outcomes]
    reached = sum(share >= TARGET_SHARE for share in shares)
    print(f"{reached} of {len(shares)} endpoints at a share of {TARGET_SHARE} or more")
    print(f"share: median {statistics.median(shares):.2f}, lowest {min(shares):.2f}")
    print(f"refusals per row: median {statistics.median(refusals):.3f}, most {max(refusals):.2f}")
    print(f"longest wait in a queue: {max(o.longest_queue_s for o in outcomes):.0f} s of 300")


if __name__ == "__main__":
    main()
