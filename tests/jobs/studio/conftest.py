from contextlib import ExitStack

import pytest

from tests.support.studio import running_studio


@pytest.fixture
def studio(tmp_path, llm):
    """Opens a studio on a job file with this text, where URL stands for the `llm` fixture's."""
    (tmp_path / "in.csv").write_text("id,text\n" + "".join(f"{i},row {i}\n" for i in range(60)))
    with ExitStack() as stack:

        def start(text=None):
            if text is not None:
                (tmp_path / "job.yaml").write_text(text.replace("URL", llm.url))
            return stack.enter_context(running_studio(tmp_path / "job.yaml"))

        yield start
