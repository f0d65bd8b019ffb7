"""Run a PyTorch model's linear layers on halftile's kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

try:
    from torch import nn
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "halftile.torch needs PyTorch: pip install 'halftile[torch]'", name="torch"
    ) from error

from halftile import _core
from halftile._integrations.torch import blocks, classes, layers, openmp, reports
from halftile._integrations.torch.classes import _revive  # noqa: F401  (pickles name it here)
from halftile._integrations.torch.options import DTYPES, _Options
from halftile._integrations.torch.reports import LayerReport, Report
from halftile.arrays import as_dtype

__all__ = ["LayerReport", "Report", "accelerate", "report", "restore"]

_Model = TypeVar("_Model", bound=nn.Module)

_core.set_openmp_runtime(openmp.entry_point())


def accelerate(
    model: _Model,
    *,
    pack: bool = False,
    dtype: Any = None,
    filter: Callable[[str, nn.Module], bool] | None = None,
    fuse: bool = True,
) -> _Model:
    """Put a model's linear layers on halftile's kernels, in place.

    Each ``nn.Linear``, and each ``Conv1D`` of Transformers, then reads its parameters where they
    lie. Modules and parameters stay the same objects. Calls that need gradients, run on another
    device or are being compiled take PyTorch's own path.

    Calling this again replaces the options, and drops any packed copies.

    Parameters
    ----------
    model : torch.nn.Module
    pack : bool
        Whether each layer keeps a copy of its weight in the kernels' layout, which is faster with
        few rows of input. It is for weights that will not change.
    dtype : {torch.bfloat16, torch.float32}, optional
        Keep the packed copy, as with `pack`, in this type. Parameters and activations keep theirs.
    filter : callable, optional
        ``filter(name, layer)`` says whether to accelerate a linear layer.
    fuse : bool
        Whether the gated feed-forward blocks of Gemma, Llama and Qwen make one call for their gate,
        up projection and activation.

    Returns
    -------
    torch.nn.Module
        `model` itself.

    Examples
    --------
    >>> import torch, halftile.torch
    >>> model = halftile.torch.accelerate(torch.nn.Linear(64, 32), dtype=torch.bfloat16)
    >>> with torch.inference_mode():
    ...     model(torch.ones(3, 64)).dtype
    torch.float32
    """
    _check_model("accelerate", model)
    options = _Options(_dtype_name(dtype), bool(pack))
    if filter is not None and not callable(filter):
        raise TypeError(f"accelerate: filter must be a function of (name, layer), got {filter!r}")
    # The filter is asked first, so that the model is as it was if it raises.
    wanted = [
        (module, mixin, filter is None or bool(filter(name, module)))
        for name, module in model.named_modules()
        if (mixin := layers.mixin_for(type(module)))
    ]

    restore(model)
    for layer, mixin, chosen in wanted:
        if not chosen:
            reports.filtered_out.add(layer)
        elif not layers.why_left(layer):
            classes.convert(layer, mixin, options)
    for module in model.modules() if fuse else ():
        if "forward" not in vars(module) and (gated := blocks.mixin_for(type(module))):
            classes.convert(module, gated, options)
    return model


def restore(model: _Model) -> _Model:
    """Undo `accelerate` in place, free any packed weights, and return `model`.

    Examples
    --------
    >>> import torch, halftile.torch
    >>> model = halftile.torch.accelerate(torch.nn.Linear(64, 32))
    >>> type(halftile.torch.restore(model)) is torch.nn.Linear
    True
    """
    _check_model("restore", model)
    for module in model.modules():
        if layers.mixin_for(type(module)):
            reports.filtered_out.discard(module)
        classes.revert(module)
    return model


def report(model: nn.Module) -> Report:
    """List each linear layer with its kernel and packed bytes, or with why it is left to PyTorch.

    This makes any packed copies that are still to be made, so it also serves as a warm-up.

    Returns
    -------
    Report
        A tuple of `LayerReport` that prints as a table, with the total in ``.nbytes``.

    Examples
    --------
    >>> import torch, halftile.torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 2))
    >>> _ = halftile.torch.accelerate(model, pack=True, filter=lambda name, layer: name != "1")
    >>> [(layer.nbytes, layer.reason) for layer in halftile.torch.report(model)]
    [(16384, None), (0, 'the filter left it out')]
    """
    _check_model("report", model)
    return reports.describe(model)


def _check_model(op: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        inner = isinstance(getattr(model, "model", None), nn.Module)
        raise TypeError(
            f"{op}: model must be a torch.nn.Module, got {type(model).__name__}"
            + (". Pass its .model?" if inner else "")
        )


def _dtype_name(dtype: Any) -> str | None:
    name = None if dtype is None else as_dtype(dtype, "accelerate", "dtype").name
    if name is not None and name not in DTYPES:
        raise TypeError(
            f"accelerate: dtype is {name}, and packed weights are float32 or BF16; pass "
            "torch.bfloat16, torch.float32 or None"
        )
    return name
