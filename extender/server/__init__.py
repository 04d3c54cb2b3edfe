"""The HTTP routes: Flask blueprints on gunicorn. No scheduling decision is made here."""
