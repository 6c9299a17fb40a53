"""Each generation parameter is translated for the server in use, or refused."""

import json

import pandas as pd
import pytest

from rowcall import ConfigError, EndpointError, Params, Processor
from rowcall_connectors import dialects
from tests.support.fake_llm import error


@pytest.mark.parametrize(
    ("dialect", "params", "fields"),
    [
        (dialects.COMPATIBLE, {}, {}),
        (dialects.OPENAI, {"num_beams": 1, "repetition_penalty": 0}, {}),
        (
            dialects.OPENAI,
            {"repetition_penalty": 1, "max_new_tokens": 8},
            {"max_completion_tokens": 8},
        ),
        (dialects.OLLAMA, {"max_new_tokens": 8, "stop": "END"}, {"max_tokens": 8, "stop": ["END"]}),
        (dialects.COMPATIBLE, {"do_sample": False}, {"temperature": 0}),
        (dialects.COMPATIBLE, {"do_sample": True}, {"temperature": 1}),
        (dialects.COMPATIBLE, {"do_sample": True, "temperature": 0.3}, {"temperature": 0.3}),
        (dialects.COMPATIBLE, {"repetition_penalty": 0.8}, {"repetition_penalty": 1.2}),
        (dialects.LLAMA_CPP, {"repetition_penalty": 1.3}, {"repeat_penalty": 1.3}),
        (dialects.TGI, {"repetition_penalty": 1.3}, {"presence_penalty": -0.7}),
        (dialects.VLLM, {"num_beams": 3}, {"n": 3, "use_beam_search": True}),
        (dialects.OPENAI, {"extra": {"reasoning_effort": "low"}}, {"reasoning_effort": "low"}),
        (dialects.of_provider(dialects.TGI_PROVIDER), {"temperature": 0.5}, {"temperature": 0.01}),
        (dialects.of_provider(dialects.TGI_PROVIDER), {"temperature": 0}, {"do_sample": False}),
    ],
)
def test_translation(dialect, params, fields):
    assert dialect.translate(Params(**params)) == fields


@pytest.mark.parametrize(
    ("dialect", "params", "message"),
    [
        (dialects.OPENAI, {"repetition_penalty": 1.2}, "OpenAI does not take repetition_penalty"),
        (dialects.OLLAMA, {"repetition_penalty": 0.5}, "does not take repetition_penalty"),
        (dialects.LLAMA_CPP, {"num_beams": 2}, "does not take num_beams"),
        (dialects.of_provider("gemini"), {"seed": 1}, "does not take seed"),
        (dialects.of_provider("openai"), {"temperature": 2.5}, "at most 2"),
        (dialects.VLLM, {"do_sample": False, "temperature": 0.7}, "one would be ignored"),
        (dialects.VLLM, {"max_tokens": 5}, "max_tokens: No such.*'max_new_tokens'"),
        (dialects.VLLM, {"top_p": 0.5, "extra": {"top_p": 1, "stream": True}}, "top_p, stream"),
    ],
)
def test_refusal(dialect, params, message):
    with pytest.raises(ConfigError, match=message):
        dialect.translate(Params(**params))


def test_own_parameters_override_stored_ones_that_contradict_them():
    stored = Params(temperature=0.7, max_new_tokens=9, extra={"a": 1})
    merged = Params(do_sample=False, extra={"b": 2}).over(stored)
    assert merged == Params(do_sample=False, max_new_tokens=9, extra={"a": 1, "b": 2})


def ask(endpoint, prompt="x", **params):
    return Processor(endpoint=endpoint, prompt="{text}", params=params).predict(text=prompt)


@pytest.mark.parametrize(
    ("pages", "field"),
    [
        ({"/v1/models": {"data": [{"id": "sim", "owned_by": "llamacpp"}]}}, "repeat_penalty"),
        ({"/v1/models": {"data": [{"id": "sim", "owned_by": "vllm"}]}}, "repetition_penalty"),
        ({"/info": {"router": "text-generation-router"}}, "presence_penalty"),
    ],
)
def test_the_server_is_recognised_without_a_paid_call(llm, pages, field):
    llm.pages = pages
    ask(llm.endpoint, repetition_penalty=1.5)
    assert [set(call.body) for call in llm.calls] == [{"messages", "model", field}]


def test_a_model_that_the_server_lacks_is_found_before_any_call(llm):
    llm.pages = {"/v1/models": {"data": [{"id": "simple", "owned_by": "vllm"}]}}
    with pytest.raises(ConfigError, match=r"no model 'sim'.*Did you mean 'simple'"):
        ask(llm.endpoint)
    assert not llm.calls


def test_a_reasoning_model_gets_its_own_name_for_the_token_limit(llm):
    complaint = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead."
    )
    llm.reply = lambda call: error(400, complaint) if "max_tokens" in call.body else "thought"
    processor = Processor(endpoint=llm.endpoint, prompt="{n}", params={"max_new_tokens": 50})
    assert set(processor(pd.DataFrame({"n": range(200)})).output) == {"thought"}
    assert llm.calls[-1].body["max_completion_tokens"] == 50
    assert len(llm.calls) < 250

    llm.reply = lambda call: error(400, complaint)
    with pytest.raises(EndpointError, match="max_completion_tokens"):
        processor.predict(n="other")


def test_azure_keeps_its_query_and_its_header(llm):
    url = f"{llm.root}/openai/deployments/d?api-version=2024-10-21"
    ask({"kind": "openai", "url": url, "headers": {"api-key": "secret-1"}})
    assert llm.calls[0].path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert llm.calls[0].headers["api-key"] == "secret-1"


def test_each_parameter_changes_what_a_real_model_writes(small_llm):
    endpoint = {"kind": "openai", "url": small_llm.url, "name": small_llm.name}

    def story(**params):
        processor = Processor(
            endpoint=endpoint, prompt="{text}", params={"max_new_tokens": 14} | params
        )
        return processor(pd.DataFrame({"text": ["Tell me about the sea, the sea."]})).output[0]

    greedy = story(do_sample=False)
    assert story(temperature=0) == greedy
    short = story(do_sample=False, max_new_tokens=4)
    assert greedy.startswith(short)
    assert len(short) < len(greedy)
    others = [
        story(temperature=1.9, seed=1),
        story(do_sample=True, seed=2),
        story(do_sample=False, num_beams=3),
        story(do_sample=False, repetition_penalty=2),
    ]
    assert greedy not in others, json.dumps([greedy, *others])
