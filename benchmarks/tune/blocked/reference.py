from typing import Any


def matmul(a: Any, b: Any) -> Any:
    return a @ b
