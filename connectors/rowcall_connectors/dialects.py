"""How each family of LLM server spells the generation parameters, and which ones it lacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from rowcall_connectors.errors import ConfigError
from rowcall_connectors.params import Params

Fields = dict[str, Any]
_RESERVED = ("messages", "prompt", "model", "stream")


@dataclass(frozen=True)
class Dialect:
    server: str
    """What errors call it."""
    names: Mapping[str, str]
    """Parameter -> field of the request. A parameter that is missing here is refused."""
    structured: Literal["yes", "blindly", "no", "unknown"] = "no"
    """Whether it obeys a JSON schema in `response_format`; `blindly` if the model never sees it."""
    finish: Callable[[Fields], Fields] = dict
    """What a change of name cannot express."""
    max_temperature: float = float("inf")
    images: Literal["yes", "inline", "no"] = "yes"
    """`inline`: it takes an image's bytes, but puts a note in the prompt in place of a URL."""

    def renaming(self, **names: str) -> "Dialect":
        return replace(self, names={**self.names, **names})

    def translate(self, params: Params) -> Fields:
        wanted = params.wanted()
        if "do_sample" in wanted and "do_sample" not in self.names:
            # Temperature is the only way to say it, and 1 is plain sampling.
            wanted.setdefault("temperature", float(wanted.pop("do_sample")))
        if lacking := [name for name in wanted if name not in self.names]:
            raise ConfigError(
                f"params: {self.server} does not take {' or '.join(lacking)}. Remove it, or, if "
                "your server has a field of its own for it, put that under params.extra."
            )
        if wanted.get("temperature", 0) > self.max_temperature:
            raise ConfigError(
                f"params: {self.server} takes a temperature of at most {self.max_temperature:g}."
            )
        fields = self.finish({self.names[name]: value for name, value in wanted.items()})
        if clashes := [name for name in params.extra if name in fields or name in _RESERVED]:
            raise ConfigError(f"params.extra: rowcall sets {', '.join(clashes)} itself.")
        return fields | params.extra


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _vllm_beams(fields: Fields) -> Fields:
    return fields | {"use_beam_search": True} if "n" in fields else fields


def _tgi_penalty(fields: Fields) -> Fields:
    """TGI uses presence_penalty + 2 as its repetition penalty."""
    if "presence_penalty" in fields:
        fields["presence_penalty"] = round(fields["presence_penalty"] - 2, 12)
    return fields


def _tgi_route_temperature(fields: Fields) -> Fields:
    """The gateway multiplies the temperature by 50, and TGI samples whenever there is one."""
    if fields.get("temperature") == 0:
        del fields["temperature"]
        fields["do_sample"] = False
    elif "temperature" in fields:
        fields["temperature"] /= 50
    return fields


def _transformers_config(fields: Fields) -> Fields:
    """It takes `generate` arguments as JSON text, and a temperature alone leaves sampling off."""
    config: Fields = {
        name: fields.pop(name) for name in ("num_beams", "repetition_penalty") if name in fields
    }
    if fields.get("temperature"):
        config["do_sample"] = True
    return (
        fields | {"generation_config": msgspec.json.encode(config).decode()} if config else fields
    )


_BASIC = _same("temperature", "top_p", "stop") | {"max_new_tokens": "max_tokens"}
_USUAL = _BASIC | _same("seed")
_PENALTY = _same("repetition_penalty")

# `max_tokens` is the safe first try: a server that wants the newer name says so, whereas one
# that does not know the newer name ignores it and sets no limit.
COMPATIBLE = Dialect("an OpenAI-compatible route", _USUAL | _PENALTY, "unknown")
OPENAI = Dialect(
    "OpenAI", _USUAL | {"max_new_tokens": "max_completion_tokens"}, "yes", max_temperature=2
)
AZURE = Dialect("Azure OpenAI", _USUAL, "yes", max_temperature=2)
VLLM = Dialect("vLLM", _USUAL | _PENALTY | {"num_beams": "n"}, "blindly", _vllm_beams)
LLAMA_CPP = Dialect("llama.cpp", _USUAL | {"repetition_penalty": "repeat_penalty"}, "blindly")
OLLAMA = Dialect("Ollama's OpenAI route", _USUAL, "blindly")
TGI = Dialect("TGI", _USUAL | {"repetition_penalty": "presence_penalty"}, finish=_tgi_penalty)
TRANSFORMERS = Dialect(
    "transformers serve", _USUAL | _PENALTY | _same("num_beams"), finish=_transformers_config
)
_BEDROCK = Dialect("the gateway's Bedrock provider", _BASIC, images="no")

TGI_PROVIDER = "huggingface-text-generation-inference"
SERVING_PROVIDER = "mlflow-model-serving"
_PROVIDERS = {
    # Both also front any other server that speaks OpenAI's protocol.
    "openai": COMPATIBLE,
    "litellm": COMPATIBLE,
    "azure": AZURE,
    "ollama": OLLAMA,
    "anthropic": Dialect("Anthropic", _BASIC, "unknown", images="inline"),
    "gemini": Dialect("the gateway's Gemini provider", _BASIC, "yes", images="inline"),
    "vertex_ai": Dialect("the gateway's Vertex AI provider", _BASIC, "unknown", images="inline"),
    "bedrock": _BEDROCK,
    "amazon-bedrock": _BEDROCK,
    TGI_PROVIDER: Dialect(
        "TGI", _USUAL | _PENALTY | _same("do_sample"), finish=_tgi_route_temperature
    ),
    SERVING_PROVIDER: Dialect(
        "a scoring server", _USUAL | _PENALTY | _same("do_sample", "num_beams"), images="no"
    ),
}


def of_provider(provider: str) -> Dialect:
    """The dialect of a gateway route. The gateway itself refuses a temperature above 2."""
    return replace(_PROVIDERS.get(provider, COMPATIBLE), max_temperature=2)
