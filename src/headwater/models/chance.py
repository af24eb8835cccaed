"""Random choices without a generator's state, so that they are the same in every run."""

from headwater.core.kernel import hot


@hot
def draw(seed: int, count: int) -> int:
    """One of `range(count)`, each about equally often over successive seeds."""
    mixed = (seed + 1) * 0x5851F42D4C957F2D
    mixed = (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F
    return (mixed >> 32) % count
