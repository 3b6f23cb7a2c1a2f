"""Integer rounding, for the sizes of buffers and dispatches."""


def divide_up(count: int, per: int) -> int:
    """How many groups of `per` it takes to cover `count`."""
    return (count + per - 1) // per


def round_up(size: int, multiple: int) -> int:
    return divide_up(size, multiple) * multiple


def power_of_two_below(limit: float) -> int:
    """The highest power of two that is not over `limit`, or 0 if there is none."""
    return (1 << int(limit).bit_length()) // 2


def power_of_two_above(count: int) -> int:
    """The lowest power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()
