"""Telling whether a user has replaced a method, in a subclass or on the instance."""


def is_customised(instance: object, base: type, *methods: str) -> bool:
    """Whether `instance` overrides any of the `methods` of `base`. If so, no fast path may skip that method."""
    for name in methods:  # noqa: SIM110 - this runs at each call of a layer, and a generator would triple its cost
        if getattr(getattr(instance, name, None), "__func__", None) is not getattr(base, name):
            return True
    return False
