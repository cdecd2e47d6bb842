"""What the clients raise."""


class LockstepError(Exception):
    """The base of the others. By itself: the client was closed, or crossed a fork."""


class ServerLost(LockstepError, ConnectionError):
    """The server cannot be reached, has died or has stopped. The client is of no more use."""


class RequestTimeout(LockstepError, TimeoutError):
    """A request ran past its timeout, and was cancelled."""


class RequestError(LockstepError):
    """The server refused a request or failed it. `param` is the field at fault."""

    def __init__(self, message: str, type: str, code: str | None, param: str | None) -> None:
        super().__init__(message, type, code, param)  # All four, so that it can be pickled.
        self.message, self.type, self.code, self.param = message, type, code, param

    def __str__(self) -> str:
        return self.message
