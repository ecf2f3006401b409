"""What a finished run says of itself, in its summary artifact and its log's last lines."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.redaction import redact_text
from bertsmith.report import BASELINE_TITLES, unbeaten_baseline
from bertsmith.report.markdown import code_block, escape_markdown, inline_code
from bertsmith.results import (
    PredictResult,
    Result,
    SweepResult,
    describe_format,
    format_interval,
    format_score,
)
from bertsmith.sources.download import DataFiles
from bertsmith.steps.publish import Run
from bertsmith.store import Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.cache import default_location

_LINK_TITLES = {"report": "Report", "model_page": "Model page", "tensorboard": "TensorBoard"}
_MAX_FILES = 10
_INTERVAL = re.compile(r" \(95% interval .*?\)")


@dataclass
class Summary:
    headline: str
    warnings: list[str]
    # All by title.
    facts: dict[str, str]
    sources: dict[str, str]
    links: dict[str, str] = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)
    command: str = ""

    def as_text(self) -> str:
        """The headline comes last, since a log is read from its end."""
        lines = [f"SHA-256 of {title}: {digest}" for title, digest in self.sources.items()]
        lines += [f"{title}: {text}" for title, text in (self.facts | self.links).items()]
        lines += [f"Use it: {self.command}"] if self.command else []
        return "\n".join([*lines, self.headline])

    def as_caption(self) -> str:
        """For the artifact's card, which has room for a few words."""
        count = len(self.warnings)
        warnings = f" {count} warning{'s' * (count > 1)}." if count else ""
        return escape_markdown(redact_text(_INTERVAL.sub("", self.headline))) + warnings

    def as_markdown(self) -> str:
        # A browser does not follow a link from a web page to a file.
        web = {title: url for title, url in self.links.items() if url.startswith("http")}
        files = {title: url for title, url in self.links.items() if title not in web}
        sections = {
            "Warnings": "\n".join(f"- {escape_markdown(text)}" for text in self.warnings),
            "Use it": self.command and code_block(self.command),
            **{title: code_block(url) for title, url in files.items()},
            "Steps": _bullets(self.steps),
            "SHA-256 of the data": "\n".join(
                f"- {escape_markdown(title)}: {inline_code(digest)}"
                for title, digest in self.sources.items()
            ),
        }
        blocks = [
            f"### {escape_markdown(self.headline)}",
            " · ".join(f"**[{title}](<{url}>)**" for title, url in web.items()),
            _bullets(self.facts),
            *(f"#### {title}\n\n{text}" for title, text in sections.items() if text),
        ]
        return "\n\n".join(filter(None, blocks))


def _bullets(items: Mapping[str, str]) -> str:
    return "\n".join(f"- **{title}:** {escape_markdown(text)}" for title, text in items.items())


def summarize_run(result: Result, run: Run, store: Store) -> Summary:
    promotion, exports = result.promotion, result.exports or {}
    headline = "; ".join(f"{name}: {x.status}" for name, x in exports.items()) + "."
    baselines = ""
    if result.metrics:
        score = _score(result.metric, result.metrics, result.interval)
        headline = f"{score} on {result._scored_rows}."
        baselines = "; ".join(
            f"{format_score(scores[result.metric])} by {BASELINE_TITLES[name]}"
            for name, scores in reversed(result.baselines.items())
        )
        if unbeaten := unbeaten_baseline(result):
            headline += f" That is no better than {BASELINE_TITLES[unbeaten]}."
    if promotion:
        verb = "Not promoted" if promotion.decision == "kept" else promotion.decision.capitalize()
        champion = f"Version {promotion.version} is the" if promotion.version else "There is no"
        headline += f" {verb}. {champion} champion."
    facts = {
        "Baselines": baselines,
        "Base model": result.base_model and f"{result.base_model.id}. {result.base_model.reason}",
        "Gate": promotion and promotion.reason,
        "Scores of": result._scored_model_label,
        "In service": promotion and promotion.in_service,
        "With abstention": result.answered,
        **{
            f"Export {name}": f"{x.status}: {x.reason or f'agrees on {x.agreement:.1%} of rows'}"
            for name, x in exports.items()
        },
        "Output": result.output,
    }
    links = {_LINK_TITLES[x]: result.links[x] for x in _LINK_TITLES if x in result.links}
    if result.mlflow and result.mlflow.startswith("http"):
        links["MLflow"] = result.mlflow
    steps = {}
    for name, step in result.steps.items():
        reasons = dict.fromkeys(x.reason for x in run.steps.get(name, ()) if x.reason)
        again = f". It ran again, because {'; '.join(reasons)}" if reasons else ""
        steps[name] = "cached" if step.cached else f"{step.seconds:.1f} s{again}"
    return Summary(
        headline,
        result.warnings,
        {title: str(text) for title, text in facts.items() if text},
        _digests(run.downloads.data),
        links,
        steps,
        _command(result, run, store),
    )


def summarize_sweep(result: SweepResult, best: Run, store: Store) -> Summary:
    """`best` is the best trial's run, or the one that exported it."""
    trial = result.trials[0]
    score = _score(result.metric, trial.metrics, trial.interval)
    ranking = f"The best of {len(result.trials)} trials is {trial.summary}"
    ranking += f": {score} on {result.rows:,} validation rows."
    if result.best:
        summary = summarize_run(result.best, best, store)
        summary.facts = {"Sweep": ranking} | summary.facts
        summary.warnings = result.warnings
        return summary
    facts = {"Model": str(trial.model), "Report and exports": "none, since `output` is not set"}
    command = _predict_command(str(trial.model), best, store)
    return Summary(ranking, result.warnings, facts, _digests(best.downloads.data), command=command)


def summarize_predictions(result: PredictResult, files: DataFiles) -> Summary:
    headline = f"Predicted {result.rows:,} rows with {describe_format(result.format)}."
    facts = {"Model": result.model, "Predictions": result.output or result.predictions}
    counts = {"Rows with errors": result.errors, "Abstained": result.abstained}
    facts |= {title: f"{count:,}" for title, count in counts.items() if count}
    if drift := result.drift:
        verdicts = {True: "detected", False: "none", None: "too few rows for a verdict"}
        shares = {"Estimated accuracy": drift.estimated_accuracy, "Outliers": drift.outlier_share}
        facts["Drift"] = verdicts[drift.detected]
        facts |= {title: f"{share:.1%}" for title, share in shares.items() if share is not None}
    return Summary(headline, result.warnings, facts, _digests({"inputs": files}))


def _score(metric: str, scores: Mapping[str, float], interval: tuple[float, float] | None) -> str:
    suffix = f" (95% interval {format_interval(interval)})" if interval else ""
    return f"{metric} {format_score(scores[metric])}{suffix}"


def _digests(data: Mapping[str, DataFiles]) -> dict[str, str]:
    digests: dict[str, str] = {}
    for split, source in data.items():
        files = list(zip(source.titles, source.files, strict=True))
        digests |= {f"{title} ({split})": file.sha256 for title, file in files[:_MAX_FILES]}
        if more := files[_MAX_FILES:]:
            digests[f"{len(more):,} more files ({split})"] = "see the download step's manifest"
    return digests


def _command(result: Result, run: Run, store: Store) -> str:
    """For the model in service, where there is one."""
    promotion, model = result.promotion, result.model
    if promotion and promotion.version:
        model = f"models:/{promotion.name}"
    elif result.output and run.exports:
        model = result.output
    return _predict_command(model, run, store)


def _predict_command(model: str, run: Run, store: Store) -> str:
    config = run.splits.config
    example = get_objective(config.objective).placeholder_input(
        config, lambda: load_tokenizer(fetch_json_files(run.model))
    )
    # The store has the registry, and the verified exports of a checkpoint that lies in it.
    uses_store = model.startswith(("models:", store.root.uri))
    needs_store = uses_store and store.root.uri != default_location()
    command = f"BERTSMITH_STORE={shlex.quote(store.root.uri)} " if needs_store else ""
    command += shlex.join(["bertsmith", "predict", model])
    if example.keys() == {"text"}:
        return f"{command} {shlex.quote(example['text'])}"
    return f"echo {shlex.quote(json.dumps(example))} | {command} --input -"
