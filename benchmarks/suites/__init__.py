"""Each suite is a module with a function `run(bench)`, which prints its own tables."""

NAMES = (
    "operators",
    "nets",
    "custom",
    "overheads",
    "embedding",
    "python",
    "models",
    "onnx_models",
    "changing",
    "attention",
    "rows",
    "int8",
    "training",
)
