"""Turns five single-turn categories of the Berkeley Function Calling Leaderboard into cases for `greenroom eval`.

    pip download --no-deps bfcl-eval==2026.3.23
    python3 benches/bfcl/convert.py bfcl_eval-*.whl --sample 60 > cases.jsonl
    greenroom eval benches/bfcl/team.toml cases.jsonl

BFCL's data (Apache-2.0) is read from the wheel. Each expected call gets a JSON Schema that follows BFCL's AST checker,
except in these points:

- JSON Schema does not tell 5 from 5.0. BFCL refuses 5.0 for an integer, and mostly refuses 5 in a list of floats.
- JSON Schema does tell true from 1. BFCL takes them as equal inside a dict or a nested list.
- Calls match one to one in any order. BFCL gives each expected call the first that fits, so it can refuse a right
  reply in which one call fits two expected ones.

The model is also asked differently. BFCL adds a note on Python's syntax to each function's description, and one on
floats to each parameter of that type, while here the descriptions stay as they are. So a score is close to the
leaderboard's measure, but not the same.
"""

import argparse
import json
import random
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

Object = dict[str, Any]

CATEGORIES = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"]

# For each of BFCL's types: JSON Schema's name for it, and the type that the checker wants.
TYPES: dict[str, tuple[str, type]] = {
    "any": ("string", str),
    "array": ("array", list),
    "boolean": ("boolean", bool),
    "dict": ("object", dict),
    "float": ("number", float),
    "integer": ("integer", int),
    "string": ("string", str),
    "tuple": ("array", list),
}

# Among the allowed values of a parameter or a key, this says that it may be left out.
OPTIONAL = ""

# The characters that BFCL drops before it compares strings.
IGNORED = "[ ,./_*^-]"


def tool_name(name: str) -> str:
    """Providers take no dots in a name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def json_schema(declared: Object) -> Object:
    """BFCL's description of a parameter, as JSON Schema."""
    # `optional` is no keyword of JSON Schema, and `required` says the same.
    schema = {key: value for key, value in declared.items() if key != "optional"}
    schema["type"] = TYPES[declared["type"]][0]
    if "items" in declared:
        schema["items"] = json_schema(declared["items"])
    if "properties" in declared:
        schema["properties"] = {name: json_schema(inner) for name, inner in declared["properties"].items()}
    return schema


def character_pattern(character: str) -> str:
    if character in "'\"":
        return "['\"]"
    # ECMA patterns have no flag for case.
    if character.upper() != character and len(character.upper()) == 1:
        return f"[{character}{character.upper()}]"
    # `re.escape` also escapes characters such as # and &, which ECMA forbids.
    return "\\" + character if character in "\\$+?()[]{}|" else character


def loosely(value: Any) -> Object:
    """Matches the value. In a string, case, the ignored characters and the kind of quotes may differ."""
    if not isinstance(value, str):
        return {"const": value}
    characters = map(character_pattern, re.sub(IGNORED, "", value).lower())
    return {"type": "string", "pattern": f"{IGNORED}*".join(["^", *characters, "$"])}


def any_of(schemas: list[Object]) -> Object:
    # Allowed strings often differ only in what is ignored.
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def list_of(items: list[Object]) -> Object:
    schema: Object = {"type": "array", "minItems": len(items), "maxItems": len(items)}
    # `prefixItems` may not be empty.
    return schema | {"prefixItems": items} if items else schema


def object_of(properties: Object, required: list[str]) -> Object:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def required_keys(answer: Object) -> list[str]:
    return [key for key, allowed in answer.items() if OPTIONAL not in allowed]


def dict_schema(answer: Object) -> Object:
    """Each key has its own allowed values. BFCL looks no deeper, so a list among them must match exactly."""
    properties = {key: any_of([loosely(value) for value in allowed]) for key, allowed in answer.items()}
    return object_of(properties, required_keys(answer))


def parameter_schema(declared: Object, allowed: list[Any]) -> Object:
    """Matches what BFCL accepts for one parameter."""
    wanted = TYPES[declared["type"]][1]
    values = [value for value in allowed if value != OPTIONAL]
    if values and type(values[0]) is not wanted:
        # BFCL takes an answer of another type for the name of a variable, and compares it exactly.
        return {"enum": allowed if str in (wanted, type(values[0])) else values}
    if wanted is str:
        return any_of([loosely(value) for value in allowed])
    if wanted is list:
        item = dict_schema if declared["items"]["type"] == "dict" else loosely
        # OPTIONAL has no items, so it allows an empty list, as it does in BFCL.
        return any_of([list_of([item(each) for each in value]) for value in allowed])
    if not values:
        # The parameter must be left out.
        return {"not": {}}
    if wanted is dict:
        return any_of([dict_schema(value) for value in values])
    return {"enum": values}


def expected_call(functions: list[Object], truth: Object) -> Object:
    [(name, answer)] = truth.items()
    parameters = next(function["parameters"] for function in functions if function["name"] == name)
    declared = parameters["properties"]
    # A few answers have a parameter that the function lacks, which BFCL refuses in a call.
    properties = {key: parameter_schema(declared[key], allowed) for key, allowed in answer.items() if key in declared}
    # What the function requires is required even where the answer calls it optional.
    required = sorted({*parameters["required"], *required_keys(answer)})
    return {"tool": tool_name(name), "schema": object_of(properties, required)}


def convert(question: Object, truths: list[Object]) -> Object:
    [messages] = question["question"]
    messages = sorted(messages, key=lambda message: message["role"] != "system")
    functions = question["function"]
    calls = [expected_call(functions, truth) for truth in truths]
    return {
        "name": question["id"],
        "prompt": "\n\n".join(message["content"] for message in messages),
        "client_tools": [
            {
                "name": tool_name(function["name"]),
                "description": function["description"],
                "parameters": json_schema(function["parameters"]),
            }
            for function in functions
        ],
        # No model reads these. They keep the report from noting each call that has no result.
        "results": {tool_name(function["name"]): "Done." for function in functions},
        "expect": (
            {"status": "stopped", "calls": calls, "max_tool_calls": len(calls)} if calls else {"calls_exactly": []}
        ),
    }


def read_lines(wheel: ZipFile, name: str) -> list[Object]:
    return [json.loads(line) for line in wheel.read(f"bfcl_eval/data/{name}").splitlines()]


def read_category(wheel: ZipFile, category: str) -> list[Object]:
    name = f"BFCL_v4_{category}.json"
    questions = read_lines(wheel, name)
    if category == "irrelevance":
        return [convert(question, []) for question in questions]
    truths = {answer["id"]: answer["ground_truth"] for answer in read_lines(wheel, f"possible_answer/{name}")}
    return [convert(question, truths[question["id"]]) for question in questions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path, metavar="WHEEL", help="the wheel of bfcl-eval")
    parser.add_argument("--sample", type=int, metavar="N", help="only N cases, equally many from each category")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the sample's seed (default: 0)")
    arguments = parser.parse_args()

    try:
        with ZipFile(arguments.wheel) as wheel:
            categories = [read_category(wheel, category) for category in CATEGORIES]
    except (OSError, BadZipFile, KeyError) as error:
        parser.error(f"cannot read BFCL's cases from {arguments.wheel}: {error}")

    if arguments.sample is not None:
        each, rest = divmod(arguments.sample, len(categories))
        most = min(map(len, categories))
        if rest or not 1 <= each <= most:
            parser.error(f"--sample takes a positive multiple of {len(categories)}, up to {most * len(categories)}")
        generator = random.Random(arguments.seed)
        categories = [generator.sample(cases, each) for cases in categories]

    # Interleaved, so that a run that is cut short has still seen every category.
    for row in zip_longest(*categories):
        for case in filter(None, row):
            print(json.dumps(case))


if __name__ == "__main__":
    main()
