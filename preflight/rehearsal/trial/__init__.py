"""`preflight try`: the user's own command, on a model cut short. `child/rider` is its other half."""
