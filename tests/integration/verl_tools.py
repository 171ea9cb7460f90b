"""A tool that verl loads by its `function_tool_path`."""

from verl.tools.function_tool import function_tool


@function_tool
def move(steps: int) -> str:
    """Walks on.

    Args:
        steps: How far.
    """
    return f"Walked {steps + 1}."
