"""Sends rows to an endpoint and returns their answers in order. Knows nothing of Spark."""
