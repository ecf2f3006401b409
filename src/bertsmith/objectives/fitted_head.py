"""Whether a run fits its head on frozen features first, and how those are pooled."""

from pathlib import Path

from bertsmith.errors import InputError
from bertsmith.models.config import ModelConfig, read_config, why_unsupported_architecture
from bertsmith.models.pooling import Pooling, has_pooling_layer, read_sentence_encoder
from bertsmith.objectives import get_objective
from bertsmith.recipe import Recipe

_FAMILIES = "BERT, DistilBERT, RoBERTa and XLM-R"


def can_fit_head(base: Path, recipe: Recipe) -> bool:
    """Before the objective is known."""
    wanted = recipe.train.epochs == 0 or read_sentence_encoder(base) is not None
    return wanted and not why_unsupported_architecture(read_config(base))


def check_head_can_be_fitted(config: ModelConfig | None, objective: str) -> None:
    if get_objective(objective).head != "sequence":
        raise InputError(
            f"train.epochs: 0 fits a head on one vector a text, and {objective} predicts for each "
            "token. Set it above 0, or leave it out."
        )
    if config and (reason := why_unsupported_architecture(config)):
        raise InputError(
            f"train.epochs: 0 works for {_FAMILIES}, and not for this model, because {reason}. "
            "Use --model auto, or set it above 0."
        )


def resolve_pooling(base: Path, recipe: Recipe, objective: str) -> tuple[Pooling | None, list[str]]:
    """None if no head is fitted. Warns of a declared pooling that is not used."""
    declared = read_sentence_encoder(base)
    if get_objective(objective).head != "sequence":
        return None, []
    if can_fit_head(base, recipe):
        return frozen_pooling(base)
    if declared and (reason := why_unsupported_architecture(read_config(base))):
        return None, [
            f"The sentence encoder's own pooling is not used, and no head is fitted first, because "
            f"{reason}. That works for {_FAMILIES}, such as those that --model auto tries."
        ]
    return None, []


def frozen_pooling(base: Path) -> tuple[Pooling, list[str]]:
    if not (declared := read_sentence_encoder(base)):
        # After a pooling layer, the first token is the mean already.
        return "cls" if has_pooling_layer(read_config(base)) else "mean", []
    if declared.pooling:
        return declared.pooling, []
    return "mean", [
        f"The sentence encoder's pooling ({', '.join(declared.modes) or 'none'}) cannot be kept in "
        "a checkpoint that transformers loads, so the mean of its tokens is used."
    ]
