"""Seeded damage to valid bytes."""

MEMORY_LIMIT = 4 << 20
EDGE_VALUES = [0, 1, 2, 4, 0x7F, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1]


def mutate(data, rng, first=0):
    """Change a few places in `data`, none of them before `first`."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        if len(data) <= first:
            break
        at = rng.randrange(first, len(data))
        word = max(at & ~3, first)
        choice = rng.random()
        if choice < 0.3:
            data[at] ^= 1 << rng.randrange(8)
        elif choice < 0.5:
            data[at] = rng.randrange(256)
        elif choice < 0.7:
            data[word : word + 4] = rng.choice(EDGE_VALUES).to_bytes(4, "little")
        elif choice < 0.8:  # a plausible offset
            data[word : word + 4] = (rng.randrange(len(data) - word) & ~3).to_bytes(4, "little")
        elif choice < 0.92:
            piece = data[rng.randrange(len(data)) :][: rng.randrange(1, 17)]
            data[at : at + len(piece)] = piece
        elif choice < 0.97:
            del data[at : at + rng.randrange(1, 9)]
        else:
            del data[at:]
    return bytes(data)
