"""Check that the benchmark's ratios can be trusted on this machine. It takes about 3 minutes.

It compares `software` with itself 40 times, and then two simulated devices, one of which is 10%
faster, 10 times. The exit status is 1 if a target is missed.
"""

import json
import subprocess
import sys
from typing import Any

ALGORITHMS = "rsa2048", "ecdsap256", "ed25519", "aes-128-cbc", "aes-256-gcm"  # two rows each


def benchmark(*arguments: str) -> Any:
    command = sys.executable, "-m", "engines.bench", *arguments, "--clock", "wall", "--json", "-"
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main() -> int:
    twice = "--engine", "software", "--engine", "software:"  # Equal specs would count as one.
    runs = [benchmark(*ALGORITHMS, *twice) for _ in range(4)]
    rows = [row for run in runs for row in run["results"] if row["ratio"]]
    off = sum(abs(row["ratio"] - 1) > 0.05 for row in rows)
    covered = sum(row["ratio_low"] <= 1 <= row["ratio_high"] for row in rows)
    print(f"software against itself, {len(rows)} times:")
    print(f"  {off} ratios are off by more than 5% (target: at most 2)")
    print(f"  {covered} intervals contain 1 (target: at least 36)", flush=True)

    devices = "--engine", "mau:clock_mhz=1000", "--engine", "mau:clock_mhz=1100"
    runs = [benchmark("rsa2048", *devices) for _ in range(10)]
    claims = ([each["text"] for each in run["findings"]] for run in runs)
    apart = sum(any(" is faster " in c and c.endswith("RSA-2048.") for c in run) for run in claims)
    print(f"devices that differ by 10% are told apart in {apart} runs of 10 (target: at least 9)")
    return 0 if off <= 2 and covered >= 36 and apart >= 9 else 1


if __name__ == "__main__":
    sys.exit(main())
