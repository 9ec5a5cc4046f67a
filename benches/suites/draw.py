"""The numbers that a seed stands for. Changing the order of a site's draws changes the site."""

import math
import random


class Draw:
    """Draws a number between two bounds, evenly on a logarithmic scale."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)

    def __call__(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(high)))
