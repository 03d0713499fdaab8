import pytest


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("federal_funds", [], "coefficients[1, inflation]"),
        ("elk", ["--restarts=1"], "is encamped, with steps of 0.3"),
        ("chromatin", ["--states=2", "--restarts=1"], "% of bins"),
    ],
)
def test_example_fits_and_plots_simulated_data(
    import_example, capsys, tmp_path, name, options, expected
):
    import_example(name).main([*options, f"--plot={tmp_path / 'plot.svg'}"])
    assert expected in capsys.readouterr().out
    assert "</svg>" in (tmp_path / "plot.svg").read_text()


def test_federal_funds_example_reaches_the_published_maxima(import_example, shared_data, capsys):
    import_example("federal_funds").main([str(shared_data / "series" / "fedfunds.csv")])
    out = capsys.readouterr().out
    assert all(value in out for value in ("-508.6359", "-264.7107", "-229.2561"))


@pytest.mark.parametrize(("name", "cause"), [("elk", "expected.*Easting"), ("chromatin", "title")])
def test_file_with_other_columns_raises_value_error(import_example, tmp_path, name, cause):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(ValueError, match=cause):
        import_example(name).main([str(tmp_path / "a.csv")])
