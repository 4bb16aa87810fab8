from enum import IntEnum


class Status(IntEnum):
    """Why a call failed. The values are those of sailfin.h."""

    BAD_ARGUMENT = 1
    NOT_SUPPORTED = 2
    NOT_INITIALIZED = 3
    ARCHITECTURE_MISMATCH = 4
    ALLOCATION_FAILED = 5
    COMPILE_FAILED = 6
    EXECUTION_FAILED = 7
    INTERNAL_ERROR = 8


class Error(RuntimeError):
    """A call that sailfin refused or could not finish."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = Status(status)

    def __str__(self) -> str:
        return str(self.args[1])
