"""Code that the benchmark scripts share. It reads /proc, so it needs Linux."""


class BenchError(Exception):
    """A measurement could not be taken."""
