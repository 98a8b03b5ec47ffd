from kernmill.tasks import task_kernmill  # noqa: F401
