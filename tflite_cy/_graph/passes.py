"""The passes over a region, in order."""

from .activations import merge_activations
from .dynamic import quantize_inputs
from .operators import Region
from .padding import fold_padding
from .separable import join_separable_layers
from .tails import fuse_tails
from .transposes import cancel_transposes
from .upsampling import mix_before_enlarging
from .views import make_views

_PASSES = (
    Region.drop_unused,
    cancel_transposes,
    merge_activations,
    fold_padding,
    mix_before_enlarging,
    fuse_tails,
    quantize_inputs,
    join_separable_layers,
    make_views,
)


def improve(region: Region) -> Region:
    for each in _PASSES:
        each(region)
    return region
