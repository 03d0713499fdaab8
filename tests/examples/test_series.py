import numpy as np
import pytest
from numpy.testing import assert_array_equal


def test_earthquake_fits_match_published_values(import_example, shared_data, capsys):
    import_example("earthquakes").main(
        [str(shared_data / "series" / "earthquakes.csv"), "--max-states=3"]
    )
    out = capsys.readouterr().out
    assert "341.8787" in out and "15.4, 26.0" in out
    assert "328.5275" in out and "13.1, 19.7, 29.7" in out


def test_nile_change_point_is_1898(import_example, shared_data, capsys):
    import_example("nile").main([str(shared_data / "series" / "nile.csv")])
    assert "before: 1871-1898, mean 1097\nafter: 1899-1970, mean 851" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "year,n\n1900,13\n1902,8",
        "\ufeffyear;n\r\n1900;13\r\n\r\n1901;\r\n1902;8\r\n;\r\n",
        "year\tn\n1902\t8\n1900\t13\n",
        '"n","Year","Remarks"\n13,1900,\nn/a,1901,no data\n8,1902\n',
        "year;n\n1900;13,0\n1902;8,0\n",
        "year  n\n1900  13\n1902   8\n",
    ],
)
def test_csv_variants_give_the_same_series(import_example, tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    years, values = import_example("yearly").read_series(tmp_path / "a.csv")
    assert_array_equal(years, [1900, 1901, 1902])
    assert_array_equal(values, [13, np.nan, 8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1900,13\n1901,14\n", "a header"),
        ("y,n\n1900,many\n", "many"),
        ("", "a.csv"),
        ("Earthquakes 2024\nyear,n\n1900,13\n", "line 1 looks like a title row"),
        ("\nReport;\n\nyear;n\n1900;13\n", "line 2 looks like a title row"),
        ("y,n\n1900,13\n1901,inf\n", "line 3: the value is 'inf'; expected a finite"),
        ("y,n\n1900,-Infinity\n", "line 2: the value is '-Infinity'"),
        ("y,n\n1900,1e999\n", "line 2: the value is '1e999'"),
        ("y,n\n1900,13\ninf,14\n", "line 3: the year is 'inf'"),
        ("y,n\n1900,13\n1900,14\n", "line 3: the year 1900 is repeated"),
        ("y,a,b\n1900,13,14\n", "3 column"),
        ("y;n\n1900;1.120\n1901;963\n", "thousands"),
        ("n,y\n5,1900\n9,1901\n7,1902\n", "years, in order"),
    ],
)
def test_invalid_table_exits_with_the_cause(import_example, tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        import_example("yearly").read_series(tmp_path / "a.csv")
