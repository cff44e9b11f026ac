"""The limit of many data."""
