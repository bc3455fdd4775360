from dataclasses import fields

import pytest

from xlnet_ref.errors import FLAGS
from xlnet_ref.text.readers import ReadOptions


@pytest.fixture(autouse=True)
def as_in_a_command():
    """Messages name flags."""
    before = FLAGS.set({x.name: "--" + x.name.replace("_", "-") for x in fields(ReadOptions)})
    yield
    FLAGS.reset(before)


@pytest.fixture
def read(tmp_path):
    """Save the content under a name, and read it back as a list."""

    def read(reader, name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(reader(path, ReadOptions(**options)))

    return read
