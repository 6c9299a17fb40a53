"""The prompt library: the bundled samples, and prompts saved in MLflow's prompt registry."""

from rowcall.prompts.library import delete, list_prompts, load, samples, save, to_delete
from rowcall.prompts.saved import PromptEntry, SavedPrompt

list = list_prompts

__all__ = ["PromptEntry", "SavedPrompt", "delete", "list", "load", "samples", "save", "to_delete"]
