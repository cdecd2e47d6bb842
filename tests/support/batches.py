"""What the tests of `lockstep batch` share."""

import json

from support.program import run

# Little to allocate, so that a run starts at once.
LEAN = ("--device", "cpu", "--threads", 1, "--num-gpu-blocks-override", 512, "--max-num-seqs", 16)
GREEDY = {"temperature": 0, "max_tokens": 6}


def line(custom_id, url="/v1/completions", **body):
    body = body or {"prompt": "Once upon a time", **GREEDY}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def sampled_lines(count, tokens=6, first=0):
    """The text of requests that are all alike, are sampled, and have no seed."""
    body = {"prompt": "She saw a", "temperature": 1.5, "max_tokens": tokens, "ignore_eos": True}
    numbers = range(first, first + count)
    return "".join(line(f"r{n}", return_token_ids=True, **body) + "\n" for n in numbers)


def records_in(text):
    """By custom_id, which no two share."""
    records = [json.loads(line) for line in text.split("\n") if line]
    by_id = {record["custom_id"]: record for record in records}
    assert len(by_id) == len({record["id"] for record in records}) == len(records)
    return by_id


def answers_in(text):
    """By custom_id: the choices, or the error's code."""
    return {
        name: record["error"]["code"] if record["error"] else record["response"]["body"]["choices"]
        for name, record in records_in(text).items()
    }


class Batch:
    """An input, an output and its state in a folder. Calling it runs the batch."""

    def __init__(self, model, folder):
        self.model = model
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.state = folder / "out.jsonl.state"

    def write(self, content):
        self.input.write_bytes(content.encode() if isinstance(content, str) else content)

    def __call__(self, *arguments, start=run, **options):
        files = ("-i", self.input, "-o", self.output)
        return start("batch", "--model", self.model, *LEAN, *files, *arguments, **options)

    def records(self):
        return records_in(self.output.read_text())

    def answers(self):
        return answers_in(self.output.read_text())

    def size(self):
        return self.output.stat().st_size if self.output.exists() else 0

    def keep_lines(self, count):
        """Leaves the output as a kill would have."""
        self.output.write_bytes(b"".join(self.output.read_bytes().splitlines(True)[:count]))

    def unbroken(self):
        """The answers of one whole run, under the seed that this batch drew."""
        seed = json.loads(self.state.read_text())["seed"]
        return answers_in(self("--seed", seed, "-o", "-").stdout)

    def refusal(self, *arguments, expect=2, **options):
        """The log of a run that is refused before the model loads, and changes nothing."""
        before = self.output.read_bytes(), self.state.read_bytes()
        log = self(*arguments, expect=expect, **options).stderr
        assert (self.output.read_bytes(), self.state.read_bytes()) == before
        assert "KV cache" not in log
        return log
