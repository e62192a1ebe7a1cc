from pathlib import Path


def test_every_test_that_needs_a_card_is_among_those_that_run_on_one(python):
    no_tests_collected = 5
    folder = Path(__file__).with_name("gpu")
    result = python(
        "-m", "pytest", "--co", "-q", "-m", "not gpu", folder, status=no_tests_collected
    )
    assert "deselected" in result.stdout
