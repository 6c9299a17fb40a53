"""Trying a processor on a few rows before paying for all of them."""
