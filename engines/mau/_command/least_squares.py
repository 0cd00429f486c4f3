"""Choosing a profile's constants so that the model gives the rates that were measured."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._model.profile import CONSTANTS, Profile

Vector = list[float]

_MAX_STEPS = 40
_DELTA = 1e-4
_MIN_IMPROVEMENT = 1e-3


def fit(
    profile: Profile, scales: Mapping[str, float], errors: Callable[[Profile], Vector]
) -> Profile:
    """Vary the constants in `scales`, which gives each one's likely size, to minimise `errors`."""

    def candidate(point: Vector) -> Profile:
        values: dict[str, Any] = {
            name: min(share * scales[name], CONSTANTS[name].metadata["range"][1])
            for name, share in zip(scales, point, strict=True)
        }
        return replace(profile, **values)

    start = [getattr(profile, name) / scales[name] for name in scales]
    return candidate(_minimise(lambda point: errors(candidate(point)), start))


def _minimise(errors: Callable[[Vector], Vector], point: Vector) -> Vector:
    """Run Levenberg-Marquardt with no coordinate under zero. SciPy would add 100 MB for this."""
    now, damping = errors(point), 1e-3
    for _ in range(_MAX_STEPS):
        slopes = []
        for axis in range(len(point)):
            shifted = errors([x + _DELTA * (at == axis) for at, x in enumerate(point)])
            slope = [(after - before) / _DELTA for after, before in zip(shifted, now, strict=True)]
            pinned = not point[axis] and _dot(slope, now) > 0
            slopes.append([0.0] * len(slope) if pinned else slope)
        while True:
            equations = [
                [_dot(row, column) + damping * (row is column) for column in slopes]
                + [-_dot(row, now)]
                for row in slopes
            ]
            moved = [max(0.0, x + step) for x, step in zip(point, _solve(equations), strict=True)]
            if max(abs(a - b) for a, b in zip(moved, point, strict=True)) < _DELTA:
                return point
            then = errors(moved)
            if _dot(then, then) < _dot(now, now):
                break
            damping *= 10
        if _dot(then, then) > _dot(now, now) * (1 - _MIN_IMPROVEMENT):
            return moved
        point, now, damping = moved, then, max(damping / 10, 1e-9)
    return point


def _solve(rows: list[Vector]) -> Vector:
    """Solve by Gauss-Jordan elimination. The matrix is positive definite, so no pivot is zero."""
    for at in range(len(rows)):
        pivot = [x / rows[at][at] for x in rows[at]]
        rows = [[x - row[at] * p for x, p in zip(row, pivot, strict=True)] for row in rows]
        rows[at] = pivot
    return [row[-1] for row in rows]


def _dot(a: Vector, b: Vector) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))
