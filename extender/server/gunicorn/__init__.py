"""All that reaches into gunicorn, whose version `setup.cfg` therefore caps."""
