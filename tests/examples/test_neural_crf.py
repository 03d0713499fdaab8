import re

import pytest

pytest.importorskip("torch")


def test_simulated_entities_are_learned(import_example, capsys, monkeypatch):
    example = import_example("neural_crf")
    sentences = example.simulate_sentences()[:40]
    monkeypatch.setattr(example, "simulate_sentences", lambda: sentences)
    monkeypatch.setattr(example, "BATCH_SIZE", 4)
    example.main(["--epochs=5"])
    assert float(re.search(r"overall.* ([\d.]+)%", capsys.readouterr().out)[1]) > 80


def test_entity_without_a_b_tag_raises_value_error(import_example, tmp_path):
    (tmp_path / "a.conll").write_text("Ada\tI-person\nwrote\tO\n\n" * 3)
    with pytest.raises(ValueError, match="expected a B tag"):
        import_example("neural_crf").main([str(tmp_path / "a.conll")])
