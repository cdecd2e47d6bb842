"""Where the server is, and the keys that reach it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from .errors import ServerLost

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
KEY_BYTES_MAX = 4096
KEY_VARIABLES = ("LOCKSTEP_API_KEY", "VLLM_API_KEY", "APHRODITE_API_KEY")

PathLike = str | os.PathLike[str]


class NotYet(ServerLost):
    """No server is there, but one may be starting."""


@dataclass(frozen=True)
class Target:
    endpoint: str | None
    endpoint_file: PathLike | None
    curve_server_key: str | None
    key: str | None = field(repr=False)

    def __post_init__(self) -> None:
        if self.endpoint is not None and self.endpoint_file is not None:
            raise ValueError("endpoint and endpoint_file both name the server; give one")
        if self.endpoint is not None and not self.endpoint.startswith(("tcp://", "ipc://")):
            raise ValueError(
                f"{self.endpoint!r} is no ZeroMQ endpoint; give tcp://HOST:PORT or ipc://PATH, "
                "or a file as endpoint_file"
            )

    def locate(self) -> tuple[str, str | None]:
        """The endpoint, and the server's public key if it encrypts."""
        if self.endpoint_file is None:
            return self.endpoint or DEFAULT_ENDPOINT, self.curve_server_key
        path = Path(self.endpoint_file)
        try:
            info = json.loads(path.read_bytes())
            return str(info["zmq"]), self.curve_server_key or info.get("curve_server_key")
        except FileNotFoundError:
            raise NotYet(
                f"{path} is not there; a server writes it once it is ready and removes it at "
                "exit, so pass wait=SECONDS, or see the server's log"
            ) from None
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f'{path} is not JSON with a "zmq" endpoint; give the file that '
                "`lockstep serve --endpoint-file` writes"
            ) from None


def find_key(key: str | None, key_file: PathLike | None) -> str | None:
    if key is not None and key_file is not None:
        raise ValueError("a client shows one key; give key or key_file")
    if key_file is not None:
        key = next(iter(Path(key_file).read_text(encoding="utf-8-sig").split()), "")
    elif key is None:
        key = next((os.environ[name] for name in KEY_VARIABLES if name in os.environ), None)
    if key is not None and not 0 < len(key.encode()) <= KEY_BYTES_MAX:
        raise ValueError(
            f"the key is empty or longer than {KEY_BYTES_MAX} bytes; check key, key_file and "
            "LOCKSTEP_API_KEY"
        )
    return key
