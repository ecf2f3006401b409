"""Print a run's result, as text or as JSON."""

from bertsmith.cli import terminal
from bertsmith.report import BASELINE_TITLES, unbeaten_baseline
from bertsmith.results import (
    ExportResult,
    Promotion,
    Result,
    SweepResult,
    format_interval,
    format_score,
    format_scores,
)


def show(result: Result | SweepResult, as_json: bool) -> None:
    for warning in result.warnings:
        terminal.err(f"Warning: {warning}")
    if as_json:
        terminal.out(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        terminal.out(_format_run(result) if isinstance(result, Result) else _format_sweep(result))


def _format_run(result: Result) -> str:
    steps = [
        f"{name} {'cached' if step.cached else f'{step.seconds:.1f} s'}"
        for name, step in result.steps.items()
    ]
    scores = format_scores(result.metrics)
    baselines = format_scores({name: x[result.metric] for name, x in result.baselines.items()})
    if unbeaten := unbeaten_baseline(result):
        baselines += f". The model is no better than {BASELINE_TITLES[unbeaten]}"
    choice = result.base_model
    lines = {
        "Decision": result.promotion and _format_decision(result.promotion),
        "Steps": ", ".join(steps),
        "Base model": choice and terminal.wrap_field(f"{choice.id}. {choice.reason}"),
        "In service": result.promotion and result.promotion.in_service,
        "Scores of": result._scored_model_label,
        "Scores": scores and f"{scores} on {result._scored_rows}",
        "Interval": result.interval
        and f"{result.metric} {format_interval(result.interval)}, at 95%",
        "Answered": result.answered,
        "Baselines": baselines and f"{result.metric}: {baselines}",
        "Slices": terminal.FIELD_NEWLINE.join(
            _format_slices(result, column) for column in result.slices
        ),
        "Challenger" if result.promotion else "Model": result.model,
        **{name: _format_export(export) for name, export in (result.exports or {}).items()},
        "Predictions": result.predictions,
        "Report": terminal.link_or_path(result.links.get("report"), result.report),
        "Model page": result.links.get("model_page"),
        "TensorBoard": result.training
        and terminal.link_or_path(result.links.get("tensorboard"), result.training.tensorboard),
        "MLflow": result.mlflow,
        "Output": result.output,
    }
    return terminal.format_fields(lines)


def _format_slices(result: Result, column: str) -> str:
    worst = [
        f"{value!r} {format_score(x.metrics[result.metric])} on {x.rows:,} rows"
        for value, x in result.slices[column].items()
    ]
    more = f", and {len(worst) - 3:,} more" if len(worst) > 3 else ""
    return f"{column}, the worst first: {', '.join(worst[:3])}{more}"


def _format_sweep(result: SweepResult) -> str:
    """The ranking is in comments, so that the whole output is the best recipe's YAML."""
    lines = [f"Ranked by {result.metric} on {result.rows:,} validation rows, with its 95% interval"]
    for trial in result.trials:
        score = f"{trial.metrics[result.metric]:.4f}" if trial.rank else trial.status
        score += f" ({format_interval(trial.interval)})" if trial.rank and trial.interval else ""
        lines.append(f"{trial.rank or '-':>3}  {score:<26} {trial.summary}")
    if best := result.best:
        scores = f"{format_scores(best.metrics)} on {best.data[best.split].rows:,}"
        lines.append(f"The best is in {result.output}: {scores} {best.split} rows")
    comments = "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)
    return comments + terminal.as_yaml(result.best_recipe)


def _format_decision(promotion: Promotion) -> str:
    title = f"the champion is version {promotion.version}" if promotion.version else "no champion"
    if promotion.decision == "kept":
        title += f", and the challenger is registered as {promotion.challenger}"
    lines = [f"{promotion.decision}: {title}", terminal.wrap_field(promotion.reason)]
    return terminal.FIELD_NEWLINE.join(lines)


def _format_export(export: ExportResult) -> str:
    if not export.uri:
        status = export.status.upper() if export.status == "rejected" else export.status
        return f"{status}: {export.reason}"
    details = [f"{name} {value:.4f}" for name, value in (export.metrics or {}).items()][:1]
    details += [f"agreement {export.agreement:.1%}", f"{(export.size_bytes or 0) / 1e6:,.0f} MB"]
    details += [f"{export.latency_ms:.1f} ms for one row", f"{export.rows_per_second:,.0f} rows/s"]
    basis = f": {export.reason}" if export.reason else f" on {export.rows:,} rows"
    return terminal.FIELD_NEWLINE.join([export.status + basis, ", ".join(details), export.uri])
