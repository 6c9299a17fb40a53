"""Prompt templates, and the text that a column's values have in them."""

from rowcall_prompts.template import Template
from rowcall_prompts.values import as_text

__all__ = ["Template", "as_text"]
