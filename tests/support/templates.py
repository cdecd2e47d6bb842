"""Renders Jinja with lockstep and with transformers, and compares."""

import json
import subprocess
import warnings

from support.program import PROGRAM, SANITIZER_REPORT, environment

MESSAGES = [{"role": "user", "content": "Hi"}]


def tokenize(*arguments, input):
    """`lockstep tokenize`, which starts no other process and so needs no Job. Output is bytes."""
    command = [PROGRAM, "tokenize", *map(str, arguments)]
    data = input if isinstance(input, bytes) else json.dumps(input).encode()
    done = subprocess.run(command, input=data, capture_output=True, env=environment(), timeout=120)
    log = done.stderr.decode()
    assert done.returncode in (0, 2) and not SANITIZER_REPORT.search(log), log
    return subprocess.CompletedProcess(command, done.returncode, done.stdout, log)


def prompt(*arguments, body):
    """The rendered prompt, or None if it is refused."""
    done = tokenize("--chat", "--text", *arguments, input=body)
    return done.stdout.decode() if done.returncode == 0 else None


def reference(source, variables):
    """What transformers' environment renders, or None if it raises."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's, on the code that Jinja makes.
            return _compile_jinja_template(source).render(messages=MESSAGES, **variables)
    except Exception:
        return None


class Comparison:
    """Holds templates to the reference: the same text, or a refusal where that raises."""

    def __init__(self, folder, variables):
        self.path = folder / "case.jinja"
        self.variables = variables

    def render(self, source):
        self.path.write_bytes(source.encode())
        body = {"messages": MESSAGES, "chat_template_kwargs": self.variables}
        return prompt("--chat-template", self.path, body=body)

    def differences(self, sources):
        """(source, expected, rendered) for each that differs, with a process for each."""
        cases = ((s, reference(s, self.variables), self.render(s)) for s in sources)
        return [case for case in cases if case[1] != case[2]]

    def differences_in_bulk(self, sources, failures):
        """The same, with one process for all that succeed, each in a scope of its own. Of those
        that fail only so many, failures, are tried."""
        scoped = [f"{{% with +%}}{source}{{%+ endwith %}}" for source in sources]
        expected = {source: reference(source, self.variables) for source in scoped}
        good = [source for source in scoped if expected[source] is not None]
        bad = [source for source in scoped if expected[source] is None]
        assert len(good) >= len(sources) / 4, "too few of the cases render for the test to count"
        return self._bisect(good, expected) + self.differences(bad[:failures])

    def _bisect(self, sources, expected):
        if len(sources) == 1:
            return self.differences(sources)
        if self.render("\0".join(sources)) == "\0".join(expected[source] for source in sources):
            return []
        half = len(sources) // 2
        found = self._bisect(sources[:half], expected) + self._bisect(sources[half:], expected)
        assert found, f"{sources} differ only when they are joined"
        return found
