"""Writes the tables of docs/recipe.md from the Recipe model. `make docs` runs it."""

import json
from pathlib import Path

from pydantic import BaseModel

from bertsmith import Recipe

PAGE = Path(__file__).parents[1] / "docs/recipe.md"
MARKER = "<!-- `make docs` writes the rest from the Recipe model. -->\n"


def describe_type(schema):
    if "anyOf" in schema:
        return ", ".join(filter(None, map(describe_type, schema["anyOf"])))
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{choice}`" for choice in choices)
    if schema.get("type") == "array":
        return f"a list ({describe_type(schema['items'])})"
    types = {"string": "text", "object": "a map", "boolean": "true or false", "null": ""}
    signs = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}
    bounds = " and".join(f" {sign} {schema[key]:g}" for key, sign in signs.items() if key in schema)
    return types.get(schema["type"], schema["type"]) + bounds


def table_rows(model):
    schemas = model.model_json_schema()["properties"]
    yield "| Key | Takes | Default | Meaning |\n| --- | --- | --- | --- |"
    for name, field in model.model_fields.items():
        if not is_section(field):
            default = "" if field.default is None else "required"
            if not field.is_required() and field.default is not None:
                default = "`" + json.dumps(field.default).strip('"') + "`"
            yield f"| `{name}` | {describe_type(schemas[name])} | {default} | {field.description} |"


def is_section(field):
    return isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)


def regenerate_page(page):
    lines = [page.partition(MARKER)[0] + MARKER, "## At the top\n", *table_rows(Recipe)]
    for name, field in Recipe.model_fields.items():
        if is_section(field):
            lines += [f"\n## {name}\n\n{field.annotation.__doc__}\n", *table_rows(field.annotation)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(regenerate_page(PAGE.read_text()))
