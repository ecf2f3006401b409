"""A run's result, for a person or for a script."""

import sys

from bertsmith.results import ExportResult, Result


def show(result: Result, as_json: bool) -> None:
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    steps = [
        f"{name} {'cached' if step.cached else f'{step.seconds:.1f} s'}"
        for name, step in result.steps.items()
    ]
    scores = ", ".join(f"{name} {value:.4f}" for name, value in result.metrics.items())
    lines = {
        "Steps": ", ".join(steps),
        "Scores": scores and f"{scores} on {result.data[result.split].rows:,} {result.split} rows",
        "Model": result.model,
        **{kind: _export(export) for kind, export in (result.exports or {}).items()},
        "Predictions": result.predictions,
        "Report": result.report,
        "TensorBoard": result.training and result.training.tensorboard,
        "Output": result.output,
    }
    print("\n".join(f"{title:<12} {text}" for title, text in lines.items() if text))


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
