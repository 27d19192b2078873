"""The error for results that cannot be read as asked."""


class ResultsError(ValueError):
    """A `ValueError` for results that cannot be read as asked. It names the cause and the fix."""
