"""The Dockerfile, which is parsed but not built."""

from tests.cluster.recording import get_image_instructions
from tests.logs import ROOT


def test_base_image_matches_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    assert get_image_instructions("FROM") == [(f"python:{version}-slim",)]


def test_copied_files_exist():
    sources = [source for arguments in get_image_instructions("COPY") for source in arguments[:-1]]
    assert "raykt" in sources
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_image_exposes_no_port():
    assert not get_image_instructions("EXPOSE")
