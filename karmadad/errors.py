"""The root of karmadad's exceptions."""


class KarmadadError(Exception):
    """A failure that a user can act on. Its message names the file or object and the cause, and holds no secret."""
