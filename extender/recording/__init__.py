"""Putting each call on record, in memory and in the log. It decides nothing, and never fails a call."""
