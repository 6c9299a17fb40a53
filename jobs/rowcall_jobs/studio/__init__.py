"""One page that leads from a table to a validated job file."""
