import pytest

from xlnet_ref.files.readers import ReadOptions


@pytest.fixture
def read(tmp_path):
    """Save the content under a name, and read it back as a list."""

    def read(reader, name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(reader(path, ReadOptions(**options)))

    return read
