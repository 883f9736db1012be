"""What a TFLite library can be trusted to do. No other file judges a library by its version.

Each was found by running 2.17.1 and 2.23.0, or by reading the runtime's source. They come from the
version because a library that lacks one mostly crashes, so it cannot be asked. A build from the
LiteRT repository says 2.19.0 whatever its age, and so gets the cautious answers.
"""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """What the rest of the package may rely on. `Library.require` covers missing functions.

    Attributes
    ----------
    has_known_structs
        Its structs have every member in structs.h that our kernels read.
    allocates_dims
        Its context has functions that create and free a tensor's dims. Windows needs them, as the
        DLL may have a heap of its own.
    survives_failed_allocation
        An arena that cannot grow is an error, and not a crash.
    checks_operands
        Its builtin kernels refuse most shapes and values that they cannot take. Otherwise the
        guard has stricter rules.
    broadcasts_to_rank_8
        Otherwise each op that broadcasts has a lower limit of its own.
    reads_blockwise_scales
        Otherwise it ignores the scales of a tensor that is quantized by blocks.
    xnnpack_checks_shapes
        Its XNNPACK sizes results from their real operands, and refuses those that do not fit.
    xnnpack_shares_variables
        Its XNNPACK keeps resource variables where the builtin kernels can read them.
    has_known_weights_cache
        Its XNNPACK takes the in-memory cache of packed_weights.h.
    has_known_rounding
        Our integer kernels were tested against its arithmetic, bit for bit.
    scales_int16_dense_as_reals
        Its int16 FULLY_CONNECTED scales each sum in floating point, not by a fixed-point multiply.
    """

    has_known_structs: bool
    allocates_dims: bool
    survives_failed_allocation: bool
    checks_operands: bool
    broadcasts_to_rank_8: bool
    reads_blockwise_scales: bool
    xnnpack_checks_shapes: bool
    xnnpack_shares_variables: bool
    has_known_weights_cache: bool
    has_known_rounding: bool
    scales_int16_dense_as_reals: bool


def capabilities_of(version: str) -> Capabilities:
    release = tuple([int(part) for part in version.split(".")[:2] if part.isdecimal()])
    return Capabilities(
        has_known_structs=release >= (2, 17),
        allocates_dims=release >= (2, 23),
        survives_failed_allocation=release >= (2, 23),
        checks_operands=release >= (2, 23),
        broadcasts_to_rank_8=release >= (2, 23),
        reads_blockwise_scales=release >= (2, 19),
        xnnpack_checks_shapes=release >= (2, 23),
        xnnpack_shares_variables=release >= (2, 23),
        has_known_weights_cache=(2, 17) <= release <= (2, 23),
        has_known_rounding=version in ("2.17.1", "2.23.0"),
        scales_int16_dense_as_reals=version == "2.23.0",
    )
