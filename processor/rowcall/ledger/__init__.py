"""Keeps a run's stated limits, whatever the number of tasks.

The `book` is shared through the store. Each task leases a share of it into its own `purse`, and
pays for each call from there at the price that `charges` sets. From `usage` it knows how many
tokens to hold for one.
"""
