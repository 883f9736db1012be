"""Builds sessions that share one copy of XNNPACK's packed weights, in memory.

This cache matches packed bytes by content, so it cannot give one node another's weights. But no
interpreter can be prepared until the cache is sealed, and one that is built afterwards is silently
wrong if it packs anything new. So all are built first, and a later rebuild packs its own.
"""

from tflite_cy._runtime.delegates import create_shared_weights, seal_shared_weights

from .session import Session


def sessions_like(first: Session, count: int) -> list[Session]:
    """Build `count` sessions with the options of `first`, and the model's own shapes."""
    builder = first.builder
    if count < 2 or not _can_share(first):
        return [Session(builder) for _ in range(count)]
    weights = create_shared_weights(builder.library)
    sessions = [Session(builder, shared_weights=weights) for _ in range(count)]
    seal_shared_weights(builder.library, weights)
    return sessions


def _can_share(first: Session) -> bool:
    builder = first.builder
    return (
        first.native.uses_xnnpack
        and not builder.library._missing["shared weights"]
        and builder.options.weight_cache is None
        # Applying such a delegate prepares the graph at once.
        and not first.native.has_static_only_delegate
    )
