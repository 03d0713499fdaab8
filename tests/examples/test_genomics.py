import gzip

import numpy as np
import pytest

pyhmmer = pytest.importorskip("pyhmmer")
AMINO = pyhmmer.easel.Alphabet.amino()
GENOME = "AATT" * 100 + "GGCC" * 100
EXPECTED_BED = "one\t0\t400\tAT-rich\none\t400\t800\tGC-rich\n"


@pytest.fixture
def segment_genome(import_example, tmp_path, capsys):
    def segment_genome(content, name="genome.fa"):
        (tmp_path / name).write_bytes(content)
        import_example("gc_segments").main([str(tmp_path / name), "--steps", "2"])
        return capsys.readouterr().out

    return segment_genome


def test_lambda_segments_match_hmmlearn(import_example, shared_data, capsys):
    import_example("gc_segments").main([str(shared_data / "dna" / "lambda_NC_001416.fa")])
    out, err = capsys.readouterr()
    starts = [int(line.split("\t")[1]) for line in out.splitlines()]
    assert starts == [0, 176, 22499, 31224, 33186, 38365, 46493]
    assert "-66678.0715" in err


@pytest.mark.parametrize(
    "text",
    [
        f">one\n{GENOME}",
        f">one described\n{GENOME.lower()}\n>empty\n",
        f"\ufeff>one\r\n{GENOME[:70]}\r\n\r\n{GENOME[70:]}\r\n",
        f">one\n{GENOME[:100]}NNnnRY{GENOME[106:]}\n",
        f">one\xa0masked\n{GENOME[:99].lower()}{'Nn' * 50}{GENOME[199:500].lower()}{GENOME[500:]}",
    ],
    ids=["plain", "lower case", "Windows", "ambiguous bases", "soft-masked"],
)
def test_fasta_variants_give_the_same_segments(segment_genome, text):
    assert segment_genome(text.encode()) == EXPECTED_BED
    assert segment_genome(gzip.compress(text.encode()), "genome.fa.gz") == EXPECTED_BED


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b">protein\nMKL\n", "a.fa", "Line 2: illegal character L"),
        (b"ACGT\n", "a.fa", "line 1, 'ACGT', has no name line"),
        (b"\nMy genome\n>one\nACGT\n", "a.fa", "line 2, 'My genome', looks like a title row"),
        (b"", "a.fa", "a.fa"),
        (b">name only\n", "a.fa", "holds no sequence"),
        (gzip.compress(f">one\n{GENOME}".encode(), mtime=0)[:-9], "a.fa.gz", "ended before"),
    ],
    ids=["protein", "no header", "title", "empty", "no bases", "truncated"],
)
def test_invalid_fasta_exits_with_the_cause(segment_genome, content, name, message):
    with pytest.raises(SystemExit, match=message):
        segment_genome(content, name)


@pytest.mark.parametrize(
    ("profile", "proteins", "hit_count", "best_score"),
    [("PF02826.hmm", "proteome.faa.gz", 22, 179.152), ("globins4.hmm", "globins45.fa", 45, None)],
)
def test_scores_equal_hmmers(import_example, shared_data, profile, proteins, hit_count, best_score):
    search = import_example("pfam_search")
    [hmm] = search.read_profiles(shared_data / "profiles" / profile)
    proteins = search.read_fasta(shared_data / "profiles" / proteins, AMINO)
    hits = pyhmmer.plan7.Pipeline(AMINO).search_hmm(hmm, proteins)
    by_name = {protein.name: protein for protein in proteins}
    actual = list(search.compute_bit_scores(hmm, [by_name[hit.name] for hit in hits]))
    assert len(actual) == hit_count
    assert actual == pytest.approx([hit.pre_score for hit in hits], abs=0.01)
    assert best_score is None or max(actual) == pytest.approx(best_score, abs=0.001)


def test_ambiguous_residues_and_internal_stop_score_as_in_hmmer(import_example, tmp_path, capsys):
    protein = "".join(np.random.default_rng(0).choice(list("ACDEFGHIKLMNPQRSTVWY"), 60))
    query = pyhmmer.easel.TextSequence(name="query", sequence=protein).digitize(AMINO)
    hmm, *_ = pyhmmer.plan7.Builder(AMINO).build(query, pyhmmer.plan7.Background(AMINO))
    with (tmp_path / "query.hmm").open("wb") as file:
        hmm.write(file)
    mutated = f"{protein[:10]}XBZJUO{protein[16:22]}*{protein[22:25]}{protein[28:]}*".lower()
    (tmp_path / "all.fa").write_text(f">007\n{protein}\n>007\n{mutated}\n>empty\n>other\nMKV\n")
    import_example("pfam_search").main([str(tmp_path / "query.hmm"), str(tmp_path / "all.fa")])
    summary, _, _, *rows = capsys.readouterr().out.splitlines()
    assert summary.startswith("query: 2 of 4 proteins")
    for name, actual, expected in map(str.split, rows):
        assert name == "007"
        assert float(actual) == pytest.approx(float(expected), abs=0.01)


def test_invalid_profile_exits_with_the_cause(import_example, tmp_path):
    (tmp_path / "all.fa").write_text(">one\nMKV\n")
    with pytest.raises(SystemExit, match="as a HMMER profile"):
        import_example("pfam_search").main([str(tmp_path / "all.fa")] * 2)
    (tmp_path / "one line.hmm").write_bytes(b"HMMER3/f [3.1]\rNAME  one\r")
    with pytest.raises(SystemExit, match=r"one line\.hmm is not a file of protein profiles"):
        import_example("pfam_search").read_profiles(tmp_path / "one line.hmm")
