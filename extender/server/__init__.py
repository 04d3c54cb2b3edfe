"""The HTTP service: Flask on gunicorn, and the wiring of the layers below. No scheduling decision is made here."""
