//! What each release's manual and examples showed is still there. Anything else may have changed.

use std::collections::HashSet;

use serde_json::Value;

use super::lists::{Facts, assert_kept};

/// Lists each field and constant that `schema` allows, by its path from `place`. The names of
/// definitions are no part of that, since clients never see them.
fn list_fields(root: &Value, schema: &Value, place: &str, facts: &mut Facts) {
    if let Some(pointer) = schema["$ref"].as_str() {
        list_fields(root, root.pointer(&pointer[1..]).unwrap(), place, facts);
    }
    let place = match schema["properties"]["type"]["const"].as_str() {
        Some(kind) => &format!("{place}[{kind}]"),
        None => place,
    };
    let constants = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&schema["const"]]);
    facts.extend(
        constants
            .filter_map(Value::as_str)
            .map(|constant| format!("{place} = {constant}")),
    );
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let place = format!("{place}.{name}");
        list_fields(root, field, &place, facts);
        facts.insert(place);
    }
    let alternatives = ["oneOf", "anyOf", "allOf"]
        .into_iter()
        .filter_map(|key| schema[key].as_array())
        .flatten();
    for inner in alternatives
        .chain([&schema["items"]])
        .filter(|inner| inner.is_object())
    {
        list_fields(root, inner, place, facts);
    }
}

#[test]
fn each_released_event_and_field_is_kept() {
    let generator = schemars::generate::SchemaSettings::default()
        .for_serialize()
        .into_generator();
    let schema = generator
        .into_root_schema_for::<greenroom::Event>()
        .to_value();
    let mut today = Facts::new();
    list_fields(&schema, &schema, "event", &mut today);
    assert_kept("events.txt", &today, |_| true);
}

#[cfg(feature = "server")]
#[tokio::test]
async fn each_released_route_parameter_and_field_is_kept() {
    use crate::serving::{Client, send};

    let runtime = crate::support::start(&Default::default(), [greenroom::Agent::new("a")]).await;
    let client = Client::of(greenroom::server::Server::new(runtime).no_token().router()).await;
    let (_, api) = send(client.get("/openapi.json")).await;
    let mut today = Facts::new();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let queries = parameters.filter(|parameter| parameter["in"] == "query");
            today.extend(
                queries.map(|query| format!("{route} ?{}", query["name"].as_str().unwrap())),
            );
            for (part, body) in [
                ("request", &operation["requestBody"]),
                ("reply", &operation["responses"]["200"]),
            ] {
                list_fields(
                    &api,
                    &body["content"]["application/json"]["schema"],
                    &format!("{route} {part}"),
                    &mut today,
                );
            }
            today.insert(route);
        }
    }
    assert_kept("routes.txt", &today, |_| true);
}

#[cfg(feature = "team")]
#[test]
fn each_released_team_file_is_valid() {
    for release in super::lists::releases() {
        let manual = std::fs::read_to_string(release.join("manual.md")).unwrap();
        let files: Vec<_> = manual
            .split("```")
            .filter_map(|block| block.strip_prefix("toml"))
            .collect();
        assert!(files.len() > 5);
        for file in files {
            // The page that a file is from says which folder its paths start at.
            let page = file
                .lines()
                .find_map(|line| line.strip_prefix("# From "))
                .unwrap();
            let agent = if file.contains("[agents.") {
                ""
            } else {
                "[agents.a]"
            };
            greenroom::team::Team::parse(format!("{file}{agent}"), page).unwrap();
        }
    }
}

#[test]
#[ignore = "needs rustdoc's JSON, which `.ci/api` makes"]
fn the_rust_api_that_each_release_showed_is_kept() {
    let json = std::env::var("API_JSON").expect("set API_JSON to rustdoc's JSON of the crate");
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()
        .unwrap();
    // `(_)` stands for a struct's private field, which is no part of the API.
    let today: Facts = api
        .items()
        .map(|item| with_module_paths(item.to_string().trim_end_matches("(_)")))
        .flat_map(|item| for_text_tasks(&item).into_iter().chain([item]))
        .collect();
    let shown = names_in_the_manual();
    assert_kept("api.txt", &today, |item| {
        own_name(item).is_some_and(|name| shown.contains(name))
    });
}

/// What an item that takes a task of any type is for `Task`, whose type is `String` by default.
fn for_text_tasks(item: &str) -> Option<String> {
    item.contains("greenroom::Task<T>").then(|| {
        item.replace("<T>", "")
            .replace("Result<T,", "Result<alloc::string::String,")
    })
}

/// Two traits have two public paths each. Which one a signature shows depends on the private module
/// that defines the trait.
fn with_module_paths(item: &str) -> String {
    let mut item = item.to_owned();
    for keyword in ["impl", "dyn"] {
        for (module, name) in [("model", "Model"), ("store", "Store")] {
            for end in [")", ",", ">"] {
                item = item.replace(
                    &format!("{keyword} greenroom::{name}{end}"),
                    &format!("{keyword} greenroom::{module}::{name}{end}"),
                );
            }
        }
    }
    item
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The last part of a public item's path, such as `ask` for `Thread::ask`.
fn own_name(item: &str) -> Option<&str> {
    let (_, rest) = item.split_once("pub ")?.1.split_once("greenroom::")?;
    let path = rest
        .split(|character| !is_in_name(character) && character != ':')
        .next()?;
    path.trim_end_matches(':').rsplit(':').next()
}

/// Every word of the examples, and of the code in the README and the manual.
fn names_in_the_manual() -> HashSet<String> {
    let files = ["docs", "examples"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let mut code = String::new();
    for path in files
        .map(|entry| entry.unwrap().path())
        .chain(["README.md".into()])
    {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => code += &std::fs::read_to_string(path).unwrap(),
            Some("md") => {
                let page = std::fs::read_to_string(path).unwrap();
                code.extend(
                    page.split('`')
                        .skip(1)
                        .step_by(2)
                        .map(|span| format!("{span} ")),
                );
            }
            _ => {}
        }
    }
    code.split(|character| !is_in_name(character))
        .map(str::to_owned)
        .collect()
}
