"""The PyTorch backend. `import torch` loads this file by an entry point, so it must stay light."""


def register() -> None:
    pass
