from bench import history
from bench.history_seeding import RUNNING, fill


def test_the_benchmark_gets_a_right_answer_to_each_of_its_questions(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    _, gpu_hours = fill(url, 10 * RUNNING)
    figures = history.ask(url, gpu_hours)  # which exits on a wrong answer
    assert {f"{question}, ms" for question in history.QUESTIONS} < figures.keys()
