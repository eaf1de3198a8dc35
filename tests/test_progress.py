import time

from czsl_bench.runtime import progress


def test_a_log_file_gets_plain_lines_even_while_one_step_lasts(monkeypatch, capsys, caplog):
    caplog.set_level("INFO", "czsl_bench")
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    text = ""
    with progress.progress("Training", 4, "step") as bar:
        bar.update()
        for _ in range(1000):
            text += capsys.readouterr().err
            if text.count("Training: 1/4") >= 2:
                break
            time.sleep(0.01)
    text += capsys.readouterr().err
    assert text.count("Training: 1/4") >= 2
    assert text.endswith("\n")
    assert all(line.isprintable() and " left" in line for line in text[:-1].split("\n"))
