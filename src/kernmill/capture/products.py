"""Writes a list of autotuner configs as a few products of values."""

from collections.abc import Sequence

from ..config.captured import Product, select
from .observations import Values

Choice = tuple[Values, Values]  # a config, and the further values that depend on it


def as_products(configs: Sequence[Values]) -> list[Product]:
    """Their union is exactly these configs, and the first config of the first is the first."""
    products: list[Product] = [{name: [text] for name, text in c.items()} for c in configs]
    for name in reversed(dict.fromkeys(name for config in configs for name in config)):
        merged: dict[object, Product] = {}
        for product in products:
            others = frozenset((n, frozenset(v)) for n, v in product.items() if n != name)
            same = merged.setdefault((others, name in product), product)
            if name in product:
                same[name] = list(dict.fromkeys([*same[name], *product[name]]))
        products = list(merged.values())
    return products


def _shortened(product: Product, tunables: Sequence[Values]) -> Product:
    """Without the names that make no difference to what it selects."""
    selected = select([product], tunables)
    for name in reversed(list(product)):
        shorter = {other: values for other, values in product.items() if other != name}
        if select([shorter], tunables) == selected:
            product = shorter
    return product


def as_selection(choices: Sequence[Choice], tunables: Sequence[Values]) -> list[Product]:
    """A specialization's own `tunables`, which select these choices with the first one first."""
    everything = select([{}], tunables)
    if everything[0] == tuple(choices[0]) and all(each in choices for each in everything):
        return []
    groups: dict[object, tuple[Values, list[Values]]] = {}
    for config, further in choices:
        groups.setdefault(frozenset(further.items()), (further, []))[1].append(config)

    def products_of(further: Values, configs: Sequence[Values]) -> list[Product]:
        added = {name: [text] for name, text in further.items()}
        return [_shortened({**each, **added}, tunables) for each in as_products(configs)]

    products = [product for group in groups.values() for product in products_of(*group)]
    if select(products, tunables)[0] != tuple(choices[0]):
        products[:0] = products_of(choices[0][1], [choices[0][0]])
    return products
