//! The layers of `src/`, as `docs/architecture.md` lists them.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use imports::Imports;

/// The folders of `src/`, top first. The files in `src/` itself, `""`, are at the bottom.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["eval"],
    &["server", "team", "testing"],
    &["a2a"],
    &["runtime"],
    &["journal"],
    &["compaction", "policy", "toolkit"],
    &["agent"],
    &["memory"],
    &["model"],
    &["telemetry"],
    &["thread"],
    &["store", "turn"],
    &["schema", "store_files", ""],
];

/// In any other folder, files that lie side by side may import each other.
const WITHOUT_CIRCLES: [&str; 3] = ["journal", "runtime", "thread"];

type Graph = BTreeMap<PathBuf, Imports>;

/// One line for each broken rule.
fn violations(read: &dyn Fn(&Path) -> Option<String>) -> Vec<String> {
    let mut graph = imports::of_package(read);
    // The crates' roots may name everything.
    graph.remove(Path::new("main.rs"));
    if !graph[Path::new("lib.rs")].has_code {
        graph.remove(Path::new("lib.rs"));
    }

    let mut found = Vec::new();
    for (file, imports) in &graph {
        let name = file.display();
        let Some(own) = layer(file) else {
            found.push(format!("{name} is in no layer"));
            continue;
        };
        for imported in &imports.files {
            if layer(imported).is_some_and(|other| other < own) {
                found.push(format!("{name} imports {} above it", imported.display()));
            }
        }
        if imports.crates.contains("ractor") && top_folder(file) != "runtime" {
            found.push(format!("{name} imports ractor"));
        }
    }

    graph.retain(|_, imports| imports.has_code);
    for circle in circles(&graph) {
        let folders: BTreeSet<_> = circle.iter().map(|file| file.parent()).collect();
        let is_strict = |file: &&Path| WITHOUT_CIRCLES.contains(&top_folder(file));
        if folders.len() > 1 || circle.iter().any(is_strict) {
            found.push(format!("a circle: {}", describe(&graph, &circle)));
        }
    }
    found
}

fn top_folder(file: &Path) -> &str {
    let folder = file.parent().and_then(|parent| parent.iter().next());
    folder.map_or("", |folder| folder.to_str().unwrap())
}

fn layer(file: &Path) -> Option<usize> {
    let folder = top_folder(file);
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

/// Each largest set of files that all lead to each other.
fn circles(graph: &Graph) -> BTreeSet<BTreeSet<&Path>> {
    let reach: BTreeMap<_, _> = graph
        .keys()
        .map(|file| (file.as_path(), reachable(graph, file)))
        .collect();
    let circle_of = |file: &Path| -> BTreeSet<_> {
        let others = reach[file].iter().copied();
        others.filter(|other| reach[other].contains(file)).collect()
    };
    let circles = graph.keys().map(|file| circle_of(file));
    circles.filter(|circle| !circle.is_empty()).collect()
}

/// The files that `start` imports, directly or through others.
fn reachable<'a>(graph: &'a Graph, start: &'a Path) -> BTreeSet<&'a Path> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(file) = pending.pop() {
        for imported in &graph[file].files {
            if graph.contains_key(imported) && seen.insert(imported.as_path()) {
                pending.push(imported);
            }
        }
    }
    seen
}

/// The imports among the files of a circle.
fn describe(graph: &Graph, circle: &BTreeSet<&Path>) -> String {
    let mut edges = Vec::new();
    for &file in circle {
        for imported in &graph[file].files {
            if circle.contains(imported.as_path()) {
                edges.push(format!("{} -> {}", file.display(), imported.display()));
            }
        }
    }
    edges.join(", ")
}

#[test]
fn the_source_keeps_to_its_layers() {
    let found = violations(&|file| std::fs::read_to_string(Path::new("src").join(file)).ok());

    assert!(found.is_empty(), "in src/:\n{}", found.join("\n"));
}

/// A small package that breaks no rule.
const SAMPLE: [(&str, &str); 11] = [
    (
        "lib.rs",
        "mod agent; mod error; mod runtime; mod thread; pub use ractor; pub use runtime::Run;",
    ),
    ("error.rs", "pub struct Error;"),
    ("agent/mod.rs", "mod tool; mod parts; pub struct Agent;"),
    ("agent/tool.rs", "pub struct Tool(super::Agent);"),
    ("agent/parts/mod.rs", "pub struct Part;"),
    ("runtime/mod.rs", "mod api; mod root; pub use api::Run;"),
    ("runtime/root.rs", "pub struct Root(ractor::ActorCell);"),
    ("runtime/api/mod.rs", "mod run; pub use run::Run;"),
    ("runtime/api/run.rs", "pub struct Run(crate::agent::Agent);"),
    ("thread/mod.rs", "mod view; pub struct Thread(view::View);"),
    ("thread/view.rs", "pub struct View(crate::error::Error);"),
];

/// The violations of [`SAMPLE`], with more code at the ends of some files.
fn violations_with(additions: &[(&str, &str)]) -> Vec<String> {
    violations(&|file| {
        let parts = SAMPLE.iter().chain(additions);
        let parts = parts.filter(|(name, _)| Path::new(name) == file);
        let texts: Vec<_> = parts.map(|(_, text)| *text).collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    })
}

#[test]
fn an_upward_import_is_traced_to_the_file_that_defines_the_item() {
    for code in [
        "use crate::Run;",
        "use crate::{error, runtime::{Run as Other}};",
        "fn f(_: Vec<super::super::Run>) {}",
        "fn f() { use crate::Run; }",
        "fn f() { matches!(1, (crate::Run::ONE)); }",
        "#[serde(with = \"crate::Run\")] struct S;",
    ] {
        assert_eq!(
            violations_with(&[("thread/view.rs", code)]),
            ["thread/view.rs imports runtime/api/run.rs above it"],
            "{code}"
        );
    }
}

#[test]
fn tests_doc_links_and_strings_import_nothing() {
    let code = r#"
        /// See [`crate::Run`].
        fn f() { println!("crate::Run"); }
        impl View { #[cfg(test)] fn run(_: crate::Run) {} }
        #[cfg(test)] mod tests { use crate::Run; }"#;

    assert_eq!(violations_with(&[("thread/view.rs", code)]), [""; 0]);
}

#[test]
fn a_circle_may_not_cross_a_folder() {
    let within = [("agent/mod.rs", "use tool::Tool;")];
    let across = [
        ("agent/mod.rs", "use parts::Part;"),
        ("agent/parts/mod.rs", "use super::Agent;"),
    ];

    assert_eq!(violations_with(&within), [""; 0]);
    assert_eq!(
        violations_with(&across),
        ["a circle: agent/mod.rs -> agent/parts/mod.rs, agent/parts/mod.rs -> agent/mod.rs"]
    );
}

#[test]
fn a_strict_folder_has_no_circle_but_through_mere_re_exports() {
    let through_code = [("thread/view.rs", "use super::Thread;")];
    let through_re_exports = [("runtime/api/run.rs", "use crate::runtime::{self, api};")];

    assert_eq!(
        violations_with(&through_code),
        ["a circle: thread/mod.rs -> thread/view.rs, thread/view.rs -> thread/mod.rs"]
    );
    assert_eq!(violations_with(&through_re_exports), [""; 0]);
}

#[test]
fn only_the_runtime_may_import_ractor() {
    for code in ["use ractor::Actor;", "fn f(_: crate::ractor::ActorCell) {}"] {
        assert_eq!(
            violations_with(&[("agent/tool.rs", code)]),
            ["agent/tool.rs imports ractor"]
        );
    }
}

#[test]
fn a_new_folder_must_be_given_a_layer() {
    let additions = [("lib.rs", "mod new;"), ("new/mod.rs", "struct New;")];

    assert_eq!(violations_with(&additions), ["new/mod.rs is in no layer"]);
}
