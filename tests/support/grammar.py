"""Drives the library of structured output, through tests/tools/grammar_driver.c."""

import json
import subprocess

from support.program import PROGRAM

DRIVER = PROGRAM.parent / "tests" / "tools" / "grammar_driver"


class Refused(Exception):
    pass


class Grammars:
    """Holds one compiled grammar at a time. The driver checks each mask against its matcher."""

    def __init__(self, tokenizer):
        self.process = subprocess.Popen(
            [DRIVER, tokenizer], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.process.kill()
        self.process.communicate()
        assert kind or self.process.returncode == 0

    def ask(self, **request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the driver died on {request}"
        answer = json.loads(line)
        if "error" in answer:
            raise Refused(answer["error"])
        return answer

    def compile(self, kind, **fields):
        return self.ask(compile={"kind": kind, **fields})

    def matches(self, text):
        """Whether the text's own tokens are allowed one by one, and then the end."""
        return self.ask(follow=text)["matches"]

    def write(self, seed, limit=400):
        """A text of random allowed tokens, or None if it did not end."""
        answer = self.ask(write=seed, limit=limit)
        return answer["text"] if answer["finished"] else None
