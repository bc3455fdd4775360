"""How many examples a property gets."""

from hypothesis import settings


def examples(count):
    """`count` seeded examples under the default profile, and in proportion under the others."""
    return settings(max_examples=max(count * settings().max_examples // 20, 1))


core = examples(200)
