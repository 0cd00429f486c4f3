"""The machine under a steady load, in virtual time. Nothing in it is random."""

from dataclasses import replace
from math import ceil, gcd

import cryptoframe as cf
from cryptoframe.provider import Prediction

from .cost import Job, job
from .machine import QUEUE_FULL, Call, Machine, Steps
from .profile import MAX_CALLERS, Profile
from .work import Work

# A round is one call from each caller. The model has no noise, so two rounds settle the queues.
_WARM_UP_ROUNDS = 2
_ROUNDS = 4
# Under an uneven load four rounds can be 2% off, so a prediction times at least this many calls.
_MIN_CALLS = 600
_DIGITS = 9


def simulate(
    profile: Profile, work: Work, threads: int, *, failed_units: int = 0, rough: bool = False
) -> Prediction:
    """Simulate `threads` callers, each of which calls again as soon as it is answered."""
    if threads > MAX_CALLERS:
        raise cf.Unsupported(f"the model takes at most {MAX_CALLERS} callers")
    # Cores with their own units and equal loads behave alike, so only some are simulated.
    independent = profile.on_chip and not (failed_units or profile.unit_sharing)
    copies = gcd(threads, profile.units) if independent and profile.placement == "floating" else 1
    part = replace(profile, units=profile.units // copies)
    callers = threads // copies
    rounds = _ROUNDS if rough else max(_ROUNDS, _MIN_CALLS // threads)
    timed = _run(Machine(part, failed_units), job(profile, work), callers, rounds * callers)

    calls = [call for call, _ in timed]
    latencies = sorted(latency for _, latency in timed)
    # Little's law gives the duration without losing part of a call at either end.
    seconds = sum(latencies) / callers
    cpu_share = _share(sum(call.cpu for call in calls), part.hardware_threads * seconds)
    return Prediction(
        device=profile.name,
        ops=len(calls) * copies,
        seconds=seconds,
        cpu_seconds=cpu_share * profile.hardware_threads * seconds,
        latency={f"p{rank}": latencies[ceil(len(calls) * rank / 100) - 1] for rank in (50, 95, 99)},
        queue_wait=sum(call.waited for call in calls) / len(calls),
        unit_utilisation=_share(sum(call.served for call in calls), part.units * seconds),
        cpu_utilisation=cpu_share,
        paced=False,
    )


def rate(profile: Profile, work: Work, threads: int, *, rough: bool = False) -> float:
    prediction = simulate(profile, work, threads, rough=rough)
    return prediction.ops / prediction.seconds


def _run(machine: Machine, job: Job, threads: int, calls: int) -> list[tuple[Call, float]]:
    """Return the calls after the warm-up, each with its latency."""
    clock, timed = machine.clock, []
    warming_up = threads

    def caller() -> Steps:
        nonlocal warming_up
        rounds = 0
        while True:
            call, started = Call(job), clock.now
            yield from machine.serve(call)
            if call.refused:
                raise cf.EngineUnavailable(QUEUE_FULL)
            if not warming_up:
                timed.append((call, clock.now - started))
            rounds += 1
            warming_up -= rounds == _WARM_UP_ROUNDS

    for _ in range(threads):
        clock.process(caller())
    while len(timed) < calls:
        clock.step()
    return timed


def _share(busy: float, capacity: float) -> float:
    return min(1.0, round(busy / capacity, _DIGITS))
