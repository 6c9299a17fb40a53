"""A language model: a row fills the templates, and the reply is read as the type asked for."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa

from rowcall.columns import Column, match_inputs
from rowcall.returns import Unparsable, parse_returns
from rowcall.spec import Spec
from rowcall.tasks.task import AskAgain
from rowcall.tasks.texts import input_texts
from rowcall_connectors.chat import ChatTarget, Generation, Message
from rowcall_connectors.errors import ConfigError
from rowcall_connectors.status import shorten
from rowcall_connectors.wire import Failure
from rowcall_prompts import Template

if TYPE_CHECKING:
    from rowcall.adapters.frame import Frame
    from rowcall.resolve import Resolved
    from rowcall.store.answers import Answer

Conversation = list[tuple[str, Template]]
"""Each message's role and template."""

_QUOTED_CHARS = 4000
_CUT_OFF = "The answer was cut off at the token limit (params.max_new_tokens)."


def conversation_of(spec: Spec) -> Conversation:
    texts = {"system": spec.system, "user": spec.prompt}
    return [(role, Template(text)) for role, text in texts.items() if text]


def placeholders_of(conversation: Conversation) -> list[str]:
    return list(dict.fromkeys(name for _, text in conversation for name in text.placeholders))


def plan_task(resolved: "Resolved", frame: "Frame") -> tuple[dict[str, Column], "LlmTask"]:
    spec = resolved.spec
    conversation = conversation_of(spec)
    _check_prompt(spec, conversation)
    inputs = match_inputs(placeholders_of(conversation), spec.inputs, frame)
    return inputs, LlmTask(spec, conversation, resolved.reached[0], frame.time_zone)


def _check_prompt(spec: Spec, conversation: Conversation) -> None:
    if not any(role == "user" for role, _ in conversation):
        raise ConfigError('A language model needs a prompt, such as prompt="Summarise: {text}".')
    if not placeholders_of(conversation):
        raise ConfigError(
            "The prompt has no placeholder, so every row would get the same answer. "
            "Name a column in braces, as in {text}."
        )
    if spec.nulls == "pass":
        raise ConfigError("nulls: a prompt cannot hold a null. Use skip or empty.")


class LlmTask:
    stores = True

    def __init__(
        self, spec: Spec, conversation: Conversation, target: ChatTarget, time_zone: str | None
    ) -> None:
        self.conversation = conversation
        self._time_zone = time_zone
        self._skip_nulls = spec.nulls != "empty"
        self.returns = returns = parse_returns(spec.returns or "string")
        generation = Generation(spec.params)
        if not returns.is_text:
            generation = Generation(spec.params, returns.response_schema(), returns.instruction())
        self.connector = target.chat_connector(generation)
        self.output_type = returns.arrow_type
        self.samples = spec.params.samples
        self.keeps_truncated = returns.is_text
        templates = msgspec.json.encode([(role, text.text) for role, text in conversation])
        self.prompt_id: str | None = blake2b(templates, digest_size=6).hexdigest()
        params = spec.params.wanted(), spec.params.extra
        self.identity = ["llm", params, generation.schema, generation.instruction]

    def prepare(self, inputs: pa.RecordBatch) -> tuple[list[list[Message]], dict[int, Failure]]:
        texts, skipped = input_texts(inputs, self._time_zone, skip_nulls=self._skip_nulls)
        count = len(inputs) - len(skipped)
        messages = [
            [{"role": role, "content": text} for text in template.render(texts, count)]
            for role, template in self.conversation
        ]
        return list(map(list, zip(*messages, strict=True))), skipped

    def read(self, row: list[Message], answer: "Answer") -> tuple[Any, Failure | None] | AskAgain:
        if answer.value is None:  # a function's own null
            return None, None
        text: str = answer.value
        cut_off = answer.finish_reason == "length"
        if self.returns.is_text:
            return text, Failure("truncated", _CUT_OFF) if cut_off else None
        # Even text that parses may be cut short: "12" of "125", or "not" of "not sure".
        if cut_off:
            return None, Failure("truncated", f"{_CUT_OFF} It began: {_quoted(text)}")
        try:
            return self.returns.read(text), None
        except Unparsable as fault:
            correction = f"That answer cannot be used: {fault} {self.returns.instruction()}"
            again = [
                *row,
                {"role": "assistant", "content": _quoted(text) or "(nothing)"},
                {"role": "user", "content": correction},
            ]
            return AskAgain(again, Failure("unparsable", f"{fault} The reply: {_quoted(text)}"))

    def finish(self, values: Sequence[Any]) -> tuple[pa.Array, dict[int, Failure]]:
        return self.returns.to_arrow(values), {}


def _quoted(text: str) -> str:
    return shorten(text, _QUOTED_CHARS)
