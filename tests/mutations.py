"""Changes to a JSON document that leave it valid JSON, for fuzzing."""

import copy

ODD_VALUES = [
    *(None, True, False),
    *(0, 1, -1, 2, 7, 1025, 2**31, 2**63, 10**400),
    *(0.5, -0.5, 1e-300, 1e300, float("inf"), float("nan")),
    *("", "x", ".", "a:b", "0" * 64, "\0", "\ud800", "\udce9", "x" * 5000),
    *([], [None], [1], ["x"], [[]], [{}], {}, {"x": 1}, {"value": None}, {"value": 1}),
]


def pick(rng, items):
    items = list(items)
    return items[rng.integers(len(items))]


def slots_of(document, skipped=()):
    """Each place in it that holds a value, as a container and a key."""
    keys = document.keys() if isinstance(document, dict) else range(len(document))
    for key in keys:
        yield document, key
        if isinstance(document[key], dict | list) and key not in skipped:
            yield from slots_of(document[key], skipped)


def mutated(rng, document, skipped=()):
    """A copy with one value removed, or replaced by an odd one or by another of its own. Not within `skipped` keys."""
    document = copy.deepcopy(document)
    slots = list(slots_of(document, skipped))
    container, key = pick(rng, slots)
    action = pick(rng, ["remove", "swap", "odd", "odd", "odd"])
    if action == "remove":
        del container[key]
    elif action == "swap":
        other_container, other_key = pick(rng, slots)
        container[key] = copy.deepcopy(other_container[other_key])
    else:
        container[key] = copy.deepcopy(pick(rng, ODD_VALUES))
    return document


def corrupted(rng, content):
    """Bytes that are cut short, or have a few of them overwritten."""
    position = rng.integers(len(content))
    if rng.random() < 0.2:
        return content[:position]
    noise = rng.bytes(pick(rng, [1, 1, 4, 8]))
    return content[:position] + noise + content[position + len(noise) :]


def assert_is_plain(outcome):
    """Success, or a refusal in words."""
    assert outcome.code in (0, 1, 2), outcome.err
    assert "Error: unexpected" not in outcome.err, outcome.err
    assert "out of memory" not in outcome.err, outcome.err
