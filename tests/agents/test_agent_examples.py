import pytest

from tests.test_examples import run


@pytest.mark.parametrize("name", ["course_tutor", "order_desk", "supervisor", "tool_runtime"])
def test_example(name, snapshot):
    assert run(f"{name}.py") == snapshot
