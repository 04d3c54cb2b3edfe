"""The pages for people. All they need is a call log."""
