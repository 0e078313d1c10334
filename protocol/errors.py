"""The one error type that crosses the wire."""


class HoloserveError(Exception):
    """`code` is for programs; the message names the cause and the remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
