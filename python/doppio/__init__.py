"""Runs nets of operators on CPUs and NVIDIA GPUs.

model = doppio.Predictor("model.onnx")
logits = model(pixels=images)["logits"].numpy()
"""

from doppio._catalog import cmake_prefix, describe, load_plugin, operator_types, why_unavailable
from doppio._core import Error, Tensor
from doppio._core import version as __version__
from doppio._description import Description, Port
from doppio._distributed import Rank, data_parallel, join_world
from doppio._files import load_tensor, load_tensors, save_tensor, save_tensors
from doppio._net import Model, Net, Operator, load
from doppio._options import Options
from doppio._plan import Plan, PlanResult, Progress, Step, export, save_rows
from doppio._pointwise import Expr, pointwise
from doppio._predictor import Predictor
from doppio._quantize import Quantized, quantize
from doppio._runner import Runner, StepTime
from doppio._state import State
from doppio._training import SparseGradient, add_gradients, add_optimizer
from doppio._workspace import Workspace

__all__ = [
    "Description",
    "Error",
    "Expr",
    "Model",
    "Net",
    "Operator",
    "Options",
    "Plan",
    "PlanResult",
    "Port",
    "Predictor",
    "Progress",
    "Quantized",
    "Rank",
    "Runner",
    "SparseGradient",
    "State",
    "Step",
    "StepTime",
    "Tensor",
    "Workspace",
    "__version__",
    "add_gradients",
    "add_optimizer",
    "cmake_prefix",
    "data_parallel",
    "describe",
    "export",
    "join_world",
    "load",
    "load_plugin",
    "load_tensor",
    "load_tensors",
    "operator_types",
    "pointwise",
    "quantize",
    "save_rows",
    "save_tensor",
    "save_tensors",
    "why_unavailable",
]
