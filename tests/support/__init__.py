"""Real parts for the tests and the benchmarks. Everything listens on loopback and lives in a scratch folder."""
