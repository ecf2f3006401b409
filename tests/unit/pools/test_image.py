"""An image's build context and its tag."""

import time

from wheel.wheelfile import WheelFile

from bertsmith.pools.image import dockerfile_name, write_context


def test_the_tag_follows_the_content_and_not_the_clock(tmp_path, monkeypatch):
    tag, tomorrow = write_context(tmp_path / "first", "cpu", [], []), time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert write_context(tmp_path / "again", "cpu", [], []) == tag
    assert write_context(tmp_path / "other", "cpu", ["jieba"], []) != tag
    assert dockerfile_name(f"registry/b:{tag}") == "cpu"
    [path] = (tmp_path / "first").glob("*.whl")
    with WheelFile(path) as wheel:  # which checks what it reads against RECORD
        assert b"class Pool" in wheel.read("bertsmith/pools/base.py")
