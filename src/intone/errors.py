"""The errors that a user can cause."""


class IntoneError(Exception):
    """A problem with a file, a model, an input or an option. The message says what to do."""


class VerificationError(IntoneError):
    """A file is damaged, or a program is malformed, could overflow or could index out of bounds."""
