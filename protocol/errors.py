"""The one error type that crosses the wire."""


class HoloserveError(Exception):
    """The error that every failure raises. It has its arguments as attributes.

    Args:
        code: A short name for programs to test, such as "wrong_shape".
        message: The cause and the remedy, for people.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
