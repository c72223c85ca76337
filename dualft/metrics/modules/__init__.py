"""The metrics as local modules of the `evaluate` library."""

from pathlib import Path

from dualft.errors import DualftError

MODULE_NAMES = ("dual_nlu", "dual_nlg")


def module_path(name: str) -> str:
    """Return the path of a metric module, which `evaluate.load` can load without network access.

    Args:
        name: `"dual_nlu"` for the metrics of `understanding_scores`, or `"dual_nlg"` for those of `generation_scores`
            and the slot error rate.

    Returns:
        The path of the module's Python file.

    Raises:
        DualftError: If `name` is unknown.

    Example:
        ```python
        metric = evaluate.load(module_path("dual_nlu"))
        scores = metric.compute(predictions=["[order; size: large;]"], references=["[order; size: small;]"])
        ```
    """
    if name not in MODULE_NAMES:
        raise DualftError(f"unknown metric module {name!r}; use one of: {', '.join(MODULE_NAMES)}")
    return str(Path(__file__).with_name(f"{name}.py"))
