"""OpenAI's chat and completions protocol, which both MLflow gateways speak too."""

import re
from dataclasses import replace
from typing import Any, Literal

import msgspec

from rowcall_connectors import dialects
from rowcall_connectors.chat import (
    Generation,
    Message,
    as_one_text,
    check_text_only,
    instructed,
    word_count,
)
from rowcall_connectors.completions import end_at_stop, read_completion
from rowcall_connectors.errors import ConfigError
from rowcall_connectors.status import failure_in_200, failure_of, said_by_server
from rowcall_connectors.wire import Failure, Reply, Request, Response

Form = Literal["chat", "one_message", "completions"]
_NO_STRUCTURED_OUTPUT = re.compile(
    r"response_format|json_schema|structured output|output_(format|config)", re.IGNORECASE
)
_OLD_TOKEN_LIMIT = re.compile(r"supported.{0,80}Use 'max_completion_tokens'")
_REFUSED_BY_TRANSFORMERS = re.compile(r"Unexpected fields in the request: .*'repetition_penalty'")
_SECOND_PENALTY = re.compile(r"repeat_penalty")
_OUT_OF_TOKENS = re.compile(r"max_tokens or model output limit was reached")
_SMALLEST_CONTEXT = 256
_OLLAMA_CONTEXT = 4096


_encode = msgspec.json.encode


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
        params = generation.params
        self._limit = params.max_new_tokens
        self._stop = None if params.extra.get("include_stop_str_in_output") else params.stop
        self._is_ollama = dialect.server == dialects.OLLAMA.server
        self.inline_images_only = dialect.images == "inline"
        if form != "chat" or dialect.images == "no":
            check_text_only(
                generation, "a completions route" if form == "completions" else dialect.server
            )
        self._speak(dialect)

    def encode(self, rows: list[list[Message]]) -> Request:
        messages = instructed(rows[0], self._instruction) if self._instruction else rows[0]
        if self._form == "chat":
            return Request(self._url, b'{"messages":%b%b' % (_encode(messages), self._tail))
        text = as_one_text(messages)
        if self._form == "completions":
            return Request(self._url, b'{"prompt":%b%b' % (_encode(text), self._tail))
        one = _encode([{"role": "user", "content": text}])
        return Request(self._url, b'{"messages":%b%b' % (one, self._tail))

    def decode(self, response: Response, rows: list[list[Message]]) -> Reply | Failure:
        if response.status != 200:
            return self._refused(response, rows)
        reply = read_completion(response.body, self._limit)
        if isinstance(reply, Failure):
            return failure_in_200(response, rows) or reply
        if self._stop:
            end_at_stop(reply, self._stop)
        # Ollama's model names have a tag. Few others do, which keeps this test cheap.
        may_be_ollama = self._is_ollama or ":" in (reply.served_model or "")
        if may_be_ollama and self._was_cut(reply.input_tokens or 0, response, rows[0]):
            return Failure(
                "too_long",
                f"Ollama read only {reply.input_tokens} tokens of the prompt. "
                "Raise its OLLAMA_CONTEXT_LENGTH.",
            )
        return reply

    def _was_cut(self, tokens: int, response: Response, messages: list[Message]) -> bool:
        """Ollama shortens a prompt to its context in silence, and only the count shows it."""
        if tokens < _SMALLEST_CONTEXT:
            return False
        if not (self._is_ollama or dialects.of_completion(response.body) is dialects.OLLAMA):
            return False
        fills_a_context = tokens >= _OLLAMA_CONTEXT and tokens.bit_count() == 1
        return fills_a_context or tokens < word_count(messages)

    def _refused(self, response: Response, rows: list[list[Message]]) -> Reply | Failure:
        failure = failure_of(response, rows)
        if response.status in (400, 422):
            if self._respelled(failure.message, rows):
                return Failure("resend", failure.message)
            if said_by_server(_OUT_OF_TOKENS, failure.message, rows):
                return Reply(("",), "length")
        return failure

    def _speak(self, dialect: dialects.Dialect) -> None:
        generation = self._generation
        fields: dialects.Fields = {"model": self._model} if self._model else {}
        fields |= dialect.translate(generation.params)
        structured = dialect.structured if generation.schema and self._form == "chat" else "no"
        if structured != "no":
            schema = {"name": "answer", "strict": True, "schema": generation.schema}
            fields.setdefault("response_format", {"type": "json_schema", "json_schema": schema})
        # What follows the prompt in every body, encoded once.
        self._tail = b"," + _encode(fields)[1:] if fields else b"}"
        # Most servers only constrain decoding by the schema, and some ignore it in silence.
        self._instruction = None if structured == "yes" else generation.instruction
        self._dialect = dialect

    def _respelled(self, complaint: str, rows: list[list[Message]]) -> bool:
        """Also true when another call's refusal has just taught the same lesson."""

        def says(pattern: re.Pattern[str]) -> bool:
            return said_by_server(pattern, complaint, rows)

        dialect = self._dialect
        if self._limit and says(_OLD_TOKEN_LIMIT):
            self._speak(dialect.renaming(max_new_tokens="max_completion_tokens"))
        elif self._generation.schema and says(_NO_STRUCTURED_OUTPUT):
            self._speak(replace(dialect, structured="no"))
        elif says(_REFUSED_BY_TRANSFORMERS):
            self._speak(dialects.TRANSFORMERS)
        elif dialect.is_guess and says(_SECOND_PENALTY) and "repetition_penalty" not in complaint:
            self._speak(replace(dialect, finish=dict))
        else:
            return False
        return True


class GuessingConnector(ChatConnector):
    """For parameters that some servers ignore in silence, when only a reply can name the server."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._sent_as: dict[int, dialects.Dialect] = {}

    def encode(self, rows: list[list[Message]]) -> Request:
        self._sent_as[id(rows)] = self._dialect
        return super().encode(rows)

    def decode(self, response: Response, rows: list[list[Message]]) -> Reply | Failure:
        sent_as = self._sent_as.pop(id(rows), self._dialect)
        if sent_as.is_guess and (found := dialects.of_completion(response.body)):
            params = self._generation.params
            try:
                if found.translate(params) != sent_as.translate(params):
                    self._speak(found)
                    return Failure("resend", f"{found.server} ignored a parameter.")
            except ConfigError as error:
                return Failure("fatal", str(error))
        return super().decode(response, rows)


def connector_for(
    url: str,
    dialect: dialects.Dialect,
    generation: Generation,
    *,
    model: str | None = None,
    form: Form = "chat",
) -> ChatConnector:
    guesses = dialect.is_guess and generation.params.depend_on_server
    kind = GuessingConnector if guesses else ChatConnector
    return kind(url, dialect, generation, model=model, form=form)
