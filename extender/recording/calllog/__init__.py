"""The durable record of every call, in one SQLite file. It never interprets a call, and never fails one."""
