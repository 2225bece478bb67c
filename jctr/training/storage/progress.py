"""How far a run has come, and what its evaluations have decided."""

from typing import Any, Self

from jctr._util.settings import Settings


class Best(Settings):
    step: int
    metrics: dict[str, Any]


class Progress(Settings):
    """With the state, this is all that resuming needs: the step gives the place in the data."""

    step: int = 0
    start: int = 0
    """The step that a warm start began from."""
    before: dict[str, Any] | None = None
    """The metrics that it had on the training data then, if they were asked for."""
    stopped: bool = False
    """Whether a watcher has ended the run."""
    best: Best | None = None
    stale: int = 0
    """Evaluations since the best one."""
    history: tuple[dict[str, Any], ...] = ()

    @property
    def done(self) -> int:
        """The steps of this run alone."""
        return self.step - self.start

    def after(self, metrics: dict[str, Any], monitor: str) -> Self:
        """The progress once this step has been evaluated."""
        if self.best is None or _merit(metrics, monitor) > _merit(self.best.metrics, monitor):
            return self.model_copy(
                update={"best": Best(step=self.step, metrics=metrics), "stale": 0}
            )
        return self.model_copy(update={"stale": self.stale + 1})


def _merit(metrics: dict[str, Any], monitor: str) -> float:
    """Higher is better. Log loss stands in for an AUC that one class leaves undefined."""
    if monitor == "auc" and metrics["auc"] is not None:
        return metrics["auc"]
    return -(metrics["logloss"] or 0.0)
