"""Time `encrypt_file` and `decrypt_file` against the `age` command, on memory-backed files.

The four runs of a round follow one another, and each figure is the median over the rounds. Both
programs encrypt to an X25519 key. The exit status is 1 if a target is missed.
"""

import argparse
import filecmp
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cryptoframe as cf
from cryptoframe_engines.bench.pairing import FEWEST_PAIRS, paired_ratio

LEAST_RATIO, MOST_MEGABYTES = 1.6, 50


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def one_round(key: cf.Key, folder: Path) -> dict[str, tuple[float, float]]:
    """Return our seconds and age's, for each direction."""
    plain, ours, theirs, opened = (folder / name for name in ("plain", "ours", "theirs", "opened"))
    age = "age", "--identity", folder / "identity", "--output"

    def seconds(work: Callable[..., object], *arguments: object) -> float:
        # A virtual machine is slow to hand out fresh memory, so each run gets some just freed.
        shutil.copyfile(plain, folder / "scratch")
        (folder / "scratch").unlink()
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    encrypting = seconds(cf.encrypt_file, key, plain, ours)
    age_encrypting = seconds(run, *age, theirs, "--encrypt", plain)
    decrypting = seconds(cf.decrypt_file, key, ours, opened)
    if not filecmp.cmp(plain, opened, shallow=False):
        sys.exit("the decrypted file differs")
    opened.unlink()
    age_decrypting = seconds(run, *age, opened, "--decrypt", theirs)
    for file in (ours, theirs, opened):
        file.unlink()
    return {"encrypt": (encrypting, age_encrypting), "decrypt": (decrypting, age_decrypting)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=FEWEST_PAIRS)
    parser.add_argument("--folder", default="/dev/shm", help="it needs room for four such files")
    options = parser.parse_args()

    with cf.open("software") as engine, tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, key = Path(name), engine.generate_key(cf.X25519())
        run("age-keygen", "--output", folder / "identity")
        with (folder / "plain").open("wb") as file:
            file.writelines([os.urandom(1 << 20)] * options.mebibytes)
        rounds = [one_round(key, folder) for _ in range(options.rounds)]

    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    met = megabytes < MOST_MEGABYTES
    for direction in ("encrypt", "decrypt"):
        ours, theirs = (
            [options.mebibytes / each[direction][side] for each in rounds] for side in (0, 1)
        )
        ratio, low, high = paired_ratio(ours, theirs)
        print(
            f"{direction}: {statistics.median(ours):,.0f} MiB/s, {ratio:.2f} times age"
            f" (95% interval {low:.2f}-{high:.2f}; target {LEAST_RATIO})"
        )
        met &= ratio >= LEAST_RATIO
    print(f"peak memory of the process: {megabytes:.0f} MB (target: under {MOST_MEGABYTES})")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
