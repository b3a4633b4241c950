"""Size limits on input, and their validation."""

from numbers import Integral

LIMITS = {
    "input columns": 64,  # an unordered choice of three or more values takes a column per value
    "outputs": 32,
    "values in a curve": 5_000,
    "measured points": 50_000,
    "measured points for BoTorch's GP": 10_000,  # memory is quadratic in the count
    "table rows": 5_000_000,  # of a pool or a target
    "trainable values": 1_000,  # of a user's module
    "posterior samples": 100_000,
    "bytes in a sheet": 100_000_000,  # unpacked
    # A model that is fitted once, as through BoTorch, may be larger than a study's.
    "input columns in one fit": 256,
    "outputs in one fit": 50,
    "measured points in one fit": 50_000,
}


def check_size(quantity: str, size: int) -> None:
    """Raise `ValueError` if `size` exceeds `LIMITS[quantity]`."""
    if size > LIMITS[quantity]:
        raise ValueError(
            f"{size:,} {quantity} are more than the limit of {LIMITS[quantity]:,}. "
            "Use fewer, or split the problem into several experiments."
        )


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an `int`; raise `ValueError` for a non-integer or one below `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)
