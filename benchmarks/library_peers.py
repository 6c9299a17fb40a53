"""Daft and LiteLLM with their default settings, run in an environment of their own.

As a script, it reads prompts as JSON from standard input and writes the answers to a file.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

LIBRARIES = ("daft", "litellm")
_ENVIRONMENT = Path(__file__).resolve().parents[1] / ".venv-peers"
_PATIENCE_S = 60
# Neither may look for anything on the network.
_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "DAFT_ANALYTICS_ENABLED": "0",
    "SCARF_NO_ANALYTICS": "true",
    "DO_NOT_TRACK": "true",
}


def ask_library(library: str, url: str, model: str, prompts: list[str]) -> list[str | None]:
    python, ready = _ENVIRONMENT / "bin/python", _ENVIRONMENT / ".installed"
    if not ready.exists():
        venv.create(_ENVIRONMENT, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "daft[openai]", "litellm"], check=True
        )
        ready.touch()
    with tempfile.NamedTemporaryFile() as answers:
        ended = subprocess.run(
            [python, "-I", __file__, library, url, model, answers.name],
            input=json.dumps(prompts),
            env=os.environ | _OFFLINE,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_S,
        )
        if ended.returncode:
            raise SystemExit(f"{library} failed:\n{ended.stderr[-2000:]}")
        return list(json.load(answers))


def _with_daft(url: str, model: str, prompts: list[str]) -> list[str | None]:
    import daft
    from daft.functions import prompt

    daft.set_provider("openai", base_url=url, api_key="unused")
    # By default one row that fails ends the whole query.
    answer = prompt(daft.col("text"), model=model, use_chat_completions=True, on_error="ignore")
    found = daft.from_pydict({"text": prompts}).with_column("answer", answer).to_pydict()
    answers = dict(zip(found["text"], found["answer"], strict=True))
    return [answers.get(text) for text in prompts]


def _with_litellm(url: str, model: str, prompts: list[str]) -> list[str | None]:
    import litellm

    replies = litellm.batch_completion(
        model=f"openai/{model}",
        messages=[[{"role": "user", "content": text}] for text in prompts],
        api_base=url,
        api_key="unused",
    )
    return [
        None if isinstance(reply, Exception) else reply.choices[0].message.content
        for reply in replies
    ]


if __name__ == "__main__":
    library, url, model, output = sys.argv[1:]
    ask = _with_daft if library == "daft" else _with_litellm
    Path(output).write_text(json.dumps(ask(url, model, json.load(sys.stdin))))
