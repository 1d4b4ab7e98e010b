import pytest
from training_support import new_checkpoint, sentence, write


@pytest.fixture
def base(tmp_path):
    return new_checkpoint(tmp_path / "base")


@pytest.fixture
def reviews(tmp_path):
    rows = [("good", "Liked"), ("bad", "Disliked")]
    return write(
        tmp_path / "reviews.csv",
        lambda rng, n: f"{sentence(rng, rows[n % 2][0], length=n % 7)},{rows[n % 2][1]}",
        "text,label\n",
    )


@pytest.fixture
def book(tmp_path):
    lines = ["the cat sat on the mat .", "anna lives in paris .", "bob lives in london .", ""]
    return write(tmp_path / "book.txt", lambda rng, n: lines[n % 4], count=400)
