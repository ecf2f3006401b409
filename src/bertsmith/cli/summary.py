"""A run's result, for a person or for a script."""

import textwrap

from bertsmith.cli import terminal
from bertsmith.objectives import merit
from bertsmith.results import ExportResult, Promotion, Result, SweepResult, scores_in_words


def show(result: Result, as_json: bool) -> None:
    _warn(result.warnings)
    if as_json:
        terminal.out(result.model_dump_json(indent=2, ensure_ascii=True))
        return
    steps = [
        f"{name} {'cached' if step.cached else f'{step.seconds:.1f} s'}"
        for name, step in result.steps.items()
    ]
    scores = scores_in_words(result.metrics)
    fixed = scores_in_words({name: x[result.metric] for name, x in result.baselines.items()})
    for last in list(result.baselines.values())[-1:]:
        ours, theirs = (merit(result.metric, x[result.metric]) for x in (result.metrics, last))
        fixed += ". The model is NOT ahead of that" if theirs >= ours else ""
    lines = {
        "Decision": result.promotion and _decision(result.promotion),
        "Steps": ", ".join(steps),
        "In service": result.promotion and result.promotion.in_service,
        "Scores of": result._scored_in_words,
        "Scores": scores and f"{scores} on {result.data[result.split].rows:,} {result.split} rows",
        "Interval": result.interval and f"{result.metric} {_range(result.interval)}, at 95%",
        "Answered": result.answered,
        "Baselines": fixed and f"{result.metric}: {fixed}",
        "Challenger" if result.promotion else "Model": result.model,
        **{kind: _export(export) for kind, export in (result.exports or {}).items()},
        "Predictions": result.predictions,
        "Report": result.report,
        "TensorBoard": result.training and result.training.tensorboard,
        "MLflow": result.mlflow,
        "Output": result.output,
    }
    terminal.out("\n".join(f"{title:<12} {text}" for title, text in lines.items() if text))


def show_sweep(result: SweepResult, as_json: bool) -> None:
    _warn(result.warnings)
    if as_json:
        terminal.out(result.model_dump_json(indent=2, ensure_ascii=True))
        return
    # As comments, so that the whole output is the recipe's YAML.
    terminal.out(
        f"# Ranked by {result.metric} on {result.rows:,} validation rows, with its 95% interval"
    )
    for trial in result.trials:
        score = f"{trial.metrics[result.metric]:.4f}" if trial.rank else trial.status
        score += f" ({_range(trial.interval)})" if trial.rank and trial.interval else ""
        terminal.out(
            f"# {trial.rank or '-':>3}  {score:<26} {' '.join(trial.summary.splitlines())}"
        )
    if result.best:
        scores, rows = (
            scores_in_words(result.best.metrics),
            result.best.data[result.best.split].rows,
        )
        place = " ".join(str(result.output).splitlines())
        terminal.out(f"# The best is in {place}: {scores} on {rows:,} {result.best.split} rows")
    terminal.out(terminal.as_yaml(result.best_recipe))


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        terminal.err(f"Warning: {warning}")


def _range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.4f} to {interval[1]:.4f}"


def _decision(promotion: Promotion) -> str:
    head = f"the champion is version {promotion.version}" if promotion.version else "no champion"
    if promotion.decision == "kept":
        head += f", and the challenger is registered as {promotion.challenger}"
    lines = [f"{promotion.decision}: {head}", *textwrap.wrap(promotion.reason, 86)]
    return f"\n{'':<13}".join(lines)


def _export(export: ExportResult) -> str:
    if not export.uri:
        status = export.status.upper() if export.status == "rejected" else export.status
        return f"{status}: {export.reason}"
    facts = [f"{name} {value:.4f}" for name, value in (export.metrics or {}).items()][:1]
    facts += [f"agreement {export.agreement:.1%}", f"{(export.size_bytes or 0) / 1e6:,.0f} MB"]
    facts += [f"{export.latency_ms:.1f} ms for one row", f"{export.rows_per_second:,.0f} rows/s"]
    check = f"{export.status} on {export.rows:,} rows"
    if export.reason:
        check = f"{export.status}: {export.reason}"
    return f"\n{'':<13}".join([check, ", ".join(facts), export.uri])
