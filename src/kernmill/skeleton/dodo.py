from kernmill.tasks import task_kernmill  # noqa: F401

# Your own doit tasks go below, and can depend on kernmill's:
#
# def task_demo():
#     return {"actions": ["python demo.py"], "task_dep": ["bundle"], "verbosity": 2}
