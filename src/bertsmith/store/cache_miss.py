"""Say which of a step's inputs changed."""

from bertsmith.store.folder import JsonRecord

# The names of inputs are hashed into cache keys, so they are reworded only here, for display.
_DISPLAY_NAMES = {
    "max_length": "tokenize.max_length",
    "stride": "tokenize.stride",
    "keep": "tokenize.keep",
    "pairs": "the use of text pairs",
    "questions": "the use of questions",
    "scale": "the targets' mean and standard deviation",
    "cutting validation from train": "the source of the validation split",
    "the checkpoint that is kept": "the choice of the best or the last checkpoint",
    "the content": "the files' content",
    "the file": "the output file's name",
    "the inputs' suffixes": "the input files' extensions",
    "the scored split": "the evaluation split",
}


def describe_changes(old: JsonRecord, new: JsonRecord) -> str:
    changes = []
    for name in old | new:
        if old.get(name) != new.get(name):
            label = _DISPLAY_NAMES.get(name, name)
            before, after = ("unset" if x.get(name) is None else str(x[name]) for x in (old, new))
            # Only a setting's values tell the reader anything: not digests, nor long lists.
            readable = " " not in label and max(len(before), len(after)) < 32
            changes.append(f"{label} changed" + f" from {before} to {after}" * readable)
    return "; ".join(changes) or "this version of bertsmith computes it differently"
