"""Wiring the parts of `serve` or `schedule` into one process, and watching it. It knows no HTTP."""
