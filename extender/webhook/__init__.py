"""The four verbs, from request bytes to reply bytes. HTTP is left to the server."""
