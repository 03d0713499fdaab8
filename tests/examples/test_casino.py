def test_casino_lists_every_decoder_and_writes_the_image(import_example, tmp_path, capsys):
    casino = import_example("casino")
    casino.main([str(tmp_path / "casino.png"), "--games", "4", "--rolls", "6"])
    out = capsys.readouterr().out
    assert all(name in out for name in casino.DECODERS)
    assert (tmp_path / "casino.png").read_bytes().startswith(b"\x89PNG")
