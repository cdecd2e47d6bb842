"""usage: PYTHONPATH=tests python -m support.time_tokenizer FOLDER TEXT_FILE

Prints the processor time that lockstep and `tokenizers` take to load and to encode.
"""

import sys
import time
from pathlib import Path

from tokenizers import Tokenizer

from support.tokenizer import ask


def main(folder, text_file):
    text = Path(text_file).read_text()
    loaded, [encoded] = ask(folder, [{"encode": text}])
    start = time.process_time()
    reference = Tokenizer.from_file(f"{folder}/tokenizer.json")
    ready = time.process_time()
    encoding = reference.encode(text, add_special_tokens=False)
    end = time.process_time()
    assert encoded["ids"] == encoding.ids
    print(f"lockstep:   load {loaded['seconds']:.3f} s, encode {encoded['seconds']:.3f} s")
    print(f"tokenizers: load {ready - start:.3f} s, encode {end - ready:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
