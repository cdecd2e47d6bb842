"""lm-evaluation-harness, unchanged, through HTTP and through its own transformers back end."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.program import ROOT, Server, environment

pytestmark = [pytest.mark.campaign, pytest.mark.no_sanitizer, pytest.mark.timeout(1800)]

QUESTIONS = [
    ("What is the capital of France?", ["Paris", "the city of Rome", "Zürich"]),
    ("How many legs has a spider?", ["8", "six of them", "1,000,000"]),
    ("Which planet is the largest?", ["Jupiter", "Mars, the red one", "地球"]),
    ("What do bees make?", ["honey \N{HONEY POT}", "milk", "paper\nand ink"]),
    ("Water boils at what temperature, at sea level?", ["100 °C", "50 °C", "absolute zero"]),
    ("Who wrote Hamlet?", ["William Shakespeare", "Charles Dickens", "nobody knows"]),
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    },
    "answer": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": ["\n", "."], "do_sample": False, "max_gen_toks": 16},
        "metric_list": [{"metric": "exact_match"}],
    },
}


@pytest.fixture(scope="module")
def packages():
    """A folder for PYTHONPATH, beside the tests' venv."""
    wanted = ROOT / "tests" / "requirements-harness.txt"
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep" / "harness"
    installed = folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        shutil.rmtree(folder, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", folder, "--requirement", wanted], check=True)
        shutil.copy(wanted, installed)
    return folder


@pytest.fixture(scope="module")
def evaluate(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("harness")
    rows = [json.dumps({"question": text, "choices": choices}) for text, choices in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(rows))
    for name, task in TASKS.items():
        source = {"data_files": {"test": str(folder / "questions.jsonl")}}
        common = {"task": name, "dataset_path": "json", "dataset_kwargs": source}
        common |= {"test_split": "test", "doc_to_text": "Question: {{question}}\nAnswer:"}
        (folder / f"{name}.yaml").write_text(json.dumps(common | task))
    offline = {"HF_HUB_OFFLINE": 1, "HF_HOME": folder / "home", "no_proxy": "127.0.0.1"}

    def evaluate(back_end, arguments, tasks, *more):
        """By task, the responses to each document."""
        output = tmp_path_factory.mktemp("results")
        command = [sys.executable, "-m", "lm_eval", "--model", back_end, "--model_args", arguments]
        command += ["--include_path", folder, "--tasks", ",".join(tasks), *more]
        command += ["--log_samples", "--output_path", output]
        subprocess.run(command, env=environment({"PYTHONPATH": packages, **offline}), check=True)
        results = {}
        for task in tasks:
            (samples,) = output.glob(f"**/samples_{task}_*.jsonl")
            rows = sorted(map(json.loads, samples.open()), key=lambda row: row["doc_id"])
            results[task] = [row["filtered_resps"] for row in rows]
            assert len(rows) == len(QUESTIONS)
        return results

    return evaluate


@pytest.fixture(scope="module")
def server(smollm):
    with Server(smollm, "--dtype", "float32", "--max-model-len", 2048) as server:
        yield server


def test_scores_and_answers_are_those_of_transformers(evaluate, server, smollm):
    url = f"{server.url}/v1/completions"
    ours = evaluate("local-completions", f"model={smollm},base_url={url},num_concurrent=4", TASKS)
    theirs = evaluate("hf", f"pretrained={smollm},dtype=float32", TASKS, "--device", "cpu")
    assert ours["answer"] == theirs["answer"]
    gaps = []
    for got, wanted in zip(sum(ours["choose"], []), sum(theirs["choose"], []), strict=True):
        gaps.append(abs(float(got[0]) - float(wanted[0])))
        assert got[1] == wanted[1], "whether the choice is the greedy one"
    print(f"the largest of {len(gaps)} gaps in log-likelihood: {max(gaps):.2g}")
    assert all(gap < 1e-3 for gap in gaps)


def test_chat(evaluate, server, smollm):
    arguments = f"model={smollm},base_url={server.url}/v1/chat/completions"
    results = evaluate("local-chat-completions", arguments, ["answer"], "--apply_chat_template")
    assert "Paris" in results["answer"][0][0]


def test_the_openai_package_and_curl(server, smollm):
    import openai

    body = {"model": str(smollm), "temperature": 0, "max_tokens": 12}
    body["messages"] = [{"role": "user", "content": QUESTIONS[0][0]}]
    api = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    chunks = api.chat.completions.create(**body, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    curl = ["curl", "-sS", "--noproxy", "*", "-d", json.dumps(body)]
    reply = json.loads(subprocess.check_output([*curl, f"{server.url}/v1/chat/completions"]))
    assert "Paris" in text and reply["choices"][0]["message"]["content"] == text
