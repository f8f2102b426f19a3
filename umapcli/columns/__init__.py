"""Arrow columns: ids, kept values, labels and targets."""
