"""A user's own metric, for timing that path."""


def weighted(x, y):
    total = 0.0
    for at in range(len(x)):
        total += abs(x[at] - y[at]) * (1 + at % 2)
    return total
