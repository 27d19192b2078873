"""The error for results that cannot be read as asked."""


class ResultsError(ValueError):
    """A source holds no such results. The message names the cause and the fix."""
