"""The twelve sites. Their limits are fixed, so there is no seed."""

from suites.limiters import FixedWindow, Flaky, Maintenance, Site, Slots, SmallShop, Strict, TokenBucket


def standard(seconds: float) -> dict[str, Site]:
    return {
        "bucket": TokenBucket({0: 20}, burst=10, retry_after=1, latency=0.05),
        "trickle": TokenBucket({0: 2}, burst=2, retry_after=None, latency=0.03),
        "silent": TokenBucket({0: 10}, burst=5, retry_after=None, latency=0.02),
        "window": FixedWindow(100, 10, "date", latency=0.08),
        "announced": FixedWindow(150, 10, "ietf", latency=0.08),
        "github": FixedWindow(100, 10, "github", latency=0.15),
        "slots": Slots(6, latency=0.3),
        "strict": Strict(50, 5, penalty=5, patience=20, latency=0.1),
        "shifting": TokenBucket({0: 24, seconds / 3: 6, seconds * 2 / 3: 24}, burst=10, retry_after=1, latency=0.05),
        "shop": SmallShop(2, latency=0.1),
        "flaky": Flaky(20, burst=10, share=0.03, latency=0.08),
        "maintenance": Maintenance(15, down=seconds / 2, up=seconds / 2 + 10, latency=0.06),
    }
