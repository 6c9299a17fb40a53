"""OpenAI's chat and completions protocol, which both MLflow gateways speak too."""

import re
from dataclasses import replace
from typing import Any, Literal

import msgspec

from rowcall_connectors import dialects
from rowcall_connectors.chat import Generation, Message, as_one_text, check_text_only, instructed
from rowcall_connectors.status import failure_of, message_of
from rowcall_connectors.wire import Failure, Reply, Request, Response

Form = Literal["chat", "one_message", "completions"]
_NO_STRUCTURED_OUTPUT = re.compile(
    r"response_format|json_schema|structured output|output_(format|config)", re.IGNORECASE
)


class _Part(msgspec.Struct, gc=False):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None


_read_completion = msgspec.json.Decoder(_Completion, strict=False).decode


class ChatConnector:
    """One conversation a call. It learns from a refusal that names a field it can respell."""

    max_rows = 1
    max_bytes = 0

    def __init__(
        self,
        url: str,
        dialect: dialects.Dialect,
        generation: Generation,
        *,
        model: str | None = None,
        form: Form = "chat",
    ) -> None:
        self._url = url
        self._generation = generation
        self._model = model
        self._form = form
        self.inline_images_only = dialect.images == "inline"
        if form != "chat" or dialect.images == "no":
            check_text_only(
                generation, "a completions route" if form == "completions" else dialect.server
            )
        self._speak(dialect if form == "chat" else replace(dialect, structured="no"))

    def encode(self, rows: list[list[Message]]) -> Request:
        messages = instructed(rows[0], self._instruction)
        body: dict[str, Any]
        if self._form == "chat":
            body = {"messages": messages}
        elif self._form == "completions":
            body = {"prompt": as_one_text(messages)}
        else:
            body = {"messages": [{"role": "user", "content": as_one_text(messages)}]}
        return Request(self._url, msgspec.json.encode(body | self._fields))

    def decode(self, response: Response, rows: list[list[Message]]) -> Reply | Failure:
        if response.status == 200:
            return read_completion(response.body)
        failure = failure_of(response, rows)
        if response.status in (400, 422) and self._respelled(failure.message):
            return Failure("resend", failure.message)
        return failure

    def _speak(self, dialect: dialects.Dialect) -> None:
        generation = self._generation
        fields = {"model": self._model} if self._model else {}
        self._fields: dict[str, Any] = fields | dialect.translate(generation.params)
        structured = dialect.structured if generation.schema else "no"
        if structured != "no":
            schema = {"name": "answer", "strict": True, "schema": generation.schema}
            self._fields.setdefault(
                "response_format", {"type": "json_schema", "json_schema": schema}
            )
        # Most servers only constrain decoding by the schema, and some ignore it in silence.
        self._instruction = None if structured == "yes" else generation.instruction
        self._dialect = dialect

    def _respelled(self, complaint: str) -> bool:
        """Also true when another call's refusal has just taught the same lesson."""
        params = self._generation.params
        if "max_completion_tokens" in complaint and "max_tokens" in complaint:
            if params.max_new_tokens is None or not re.search("supported", complaint):
                return False
            self._speak(self._dialect.renaming(max_new_tokens="max_completion_tokens"))
        elif self._generation.schema and _NO_STRUCTURED_OUTPUT.search(complaint):
            self._speak(replace(self._dialect, structured="no"))
        elif "Unexpected fields in the request: {'repetition_penalty'}" in complaint:
            self._speak(dialects.TRANSFORMERS)
        else:
            return False
        return True


def read_completion(body: bytes) -> Reply | Failure:
    try:
        completion = _read_completion(body)
        choice = completion.choices[0]
    except (ValueError, IndexError, RecursionError):
        return Failure("garbled", f"The reply is not a completion: {message_of(body)}")
    message = choice.message
    text = choice.text if message is None else message.content
    if isinstance(text, list):
        text = "".join(part.text for part in text if part.type == "text")
    if choice.finish_reason == "content_filter":
        return Failure("filtered", "The provider's content filter blocked the answer.")
    if message is not None and message.refusal:
        return Failure("filtered", f"The model refused: {message.refusal}")
    # vLLM and Mistral send what was written so far, with HTTP 200.
    if choice.finish_reason in ("abort", "error"):
        return Failure("garbled", f"The server broke the answer off ({choice.finish_reason}).")
    # Mistral has a name of its own for reaching the end of the context.
    finish_reason = "length" if choice.finish_reason == "model_length" else choice.finish_reason
    # A reasoning model can spend its whole token limit before it writes anything.
    if text is None and finish_reason != "length":
        return Failure("filtered", "The reply has no text, which is how gateways pass a refusal.")
    usage = completion.usage or _Usage()
    return Reply(
        (text or "",),
        finish_reason,
        completion.model,
        usage.prompt_tokens,
        usage.completion_tokens,
    )
