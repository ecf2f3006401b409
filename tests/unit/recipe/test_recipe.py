import pytest

from bertsmith import InputError, Recipe
from bertsmith.cli.recipes import TINY_BERT, build_recipe


def load(tmp_path, text):
    (tmp_path / "tickets.yaml").write_text(text)
    return Recipe.load(tmp_path / "tickets.yaml")


def test_only_the_training_file_is_required():
    recipe = Recipe.model_validate({"data": {"train": "exports/tickets.csv.gz"}})
    assert (recipe.name, recipe.model) == ("tickets", "distilbert/distilbert-base-uncased")


def test_paths_resolve_against_the_recipes_folder_but_urls_and_hub_ids_do_not(tmp_path):
    text = "model: owner/name\noutput: out\ndata: {train: a.csv, test: 'gs://b/c.csv'}"
    recipe = load(tmp_path, text)
    assert (recipe.name, recipe.model) == ("tickets", "owner/name")
    assert (recipe.data.train, recipe.output) == (str(tmp_path / "a.csv"), str(tmp_path / "out"))
    assert recipe.data.test == "gs://b/c.csv"
    (tmp_path / "owner/name").mkdir(parents=True)
    assert load(tmp_path, text).model == str(tmp_path / "owner/name")


def test_yaml_implicit_types_are_read_as_intended(tmp_path):
    text = "name: 2024\nexport:\ndata: {train: a, label: no, text: 0, allow_stale: true}\n"
    recipe = load(tmp_path, text + "train: {learning_rate: 1e-4}")
    assert (recipe.name, recipe.data.label, recipe.data.text) == ("2024", "no", 0)
    assert (recipe.train.learning_rate, recipe.data.allow_stale) == (1e-4, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {train: a}\ntrain: {learning_rat: 1}", "Did you mean 'learning_rate'"),
        ("data: {train: a}\nepochs: 3", "Did you mean 'train.epochs'"),
        ("data: {train: a}\nmodle: b", "Did you mean 'model'"),
        (
            "data: {train: a}\ntrain: {epochs: -1}",
            "train.epochs: should be greater than or equal to 0",
        ),
        ("data: {train: a}\ntrain: {learning_rate: .nan}", "train.learning_rate"),
        ("data: {train: a}\ndata: {train: b}", "'data' appears twice .line 2."),
        ("data: a.csv", "data: should be a section"),
        ("name: x", "data.train: is required"),
        ("data: [", "not valid YAML"),
        ("", "holds no recipe"),
    ],
)
def test_a_bad_recipe_names_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_set_wins_over_flags_and_reads_lists_and_odd_names():
    overrides = ["train.epochs=3", "export.formats=[onnx]", "data.text=#1 String"]
    recipe = build_recipe("a.csv", {"train.epochs": 2, "output": None}, overrides)
    assert (recipe.train.epochs, recipe.export.formats) == (3, ["onnx"])
    assert recipe.data.text == "#1 String"


def test_a_small_run_is_local_and_leaves_the_real_output_alone(tmp_path):
    load(tmp_path, "data: {train: a}\noutput: real\ncompute: {pool: vertex, workers: 3}")
    recipe = build_recipe(str(tmp_path / "tickets.yaml"), {"train.epochs": 9}, None, small=True)
    assert (recipe.model, recipe.output, recipe.train.epochs) == (TINY_BERT, None, 9)
    assert (recipe.compute.pool, recipe.compute.workers) == ("local", 1)
