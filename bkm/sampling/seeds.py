"""Random streams from a `random_seed` argument."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Seed:
    """A random stream, and a fingerprint of the `random_seed` that it derives from.

    `fingerprint` is None for `random_seed=None`.
    """

    rng: np.random.Generator
    fingerprint: str | None

    @classmethod
    def parse(cls, random_seed: Any) -> Self:
        """Accept what `np.random.default_rng` accepts, including a `RandomState`."""
        try:
            rng = np.random.default_rng(random_seed)
        except (TypeError, ValueError) as error:
            raise type(error)(f"random_seed={random_seed!r} is not a seed: {error}") from error
        if rng.bit_generator.seed_seq is None:  # a RandomState cannot spawn streams
            rng = np.random.default_rng(rng.integers(2**32, size=4))
        words = rng.bit_generator.seed_seq.generate_state(4)
        return cls(rng, None if random_seed is None else words.astype("<u4").tobytes().hex())

    def spawn(self, count: int) -> list[Self]:
        """Return `count` independent streams with this fingerprint."""
        return [replace(self, rng=rng) for rng in self.rng.spawn(count)]
