//! Measures a schema before it is compiled, and refuses one that no value could be checked against
//! quickly.

use std::collections::{BTreeSet, HashMap, HashSet};

use jsonschema::{Draft, ReferencingError, Registry};
use serde_json::Value;

use crate::state::check_depth;

const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 50_000;
/// Of the paths to all its values. The validator keeps a whole path with every rule.
const MAX_PATH_BYTES: usize = 8 << 20;
/// The validator takes quadratic time to compile a chain of them.
const MAX_TARGETS: usize = 4096;
/// Subschemas that apply to one value, each counted as often as references lead to it.
const MAX_RULES: usize = 50_000;
/// Subschemas that apply to one value, each inside the one before.
const MAX_CHAIN: usize = 64;

/// The keywords whose subschemas apply to the same value as their own schema.
const SAME_VALUE: [&str; 9] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "dependencies",
];
/// The keywords whose subschemas apply to a part of the value.
const PARTS: [&str; 11] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "contentSchema",
];
/// The keywords that hold their subschemas under names.
const NAMED: [&str; 4] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
];

/// What the cost of checking a value against a schema depends on.
pub(super) struct Shape {
    /// The schema's length as JSON.
    pub(super) bytes: usize,
    /// The most subschemas that apply to one value.
    pub(super) rules: usize,
    /// How deep those nest at most.
    pub(super) chain: usize,
    pub(super) has_references: bool,
    pub(super) patterns: BTreeSet<String>,
}

impl Shape {
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        check_depth(schema)?;
        let bytes = schema.to_string().len();
        if bytes > MAX_BYTES {
            return Err(format!(
                "it has {bytes} bytes, and the limit is {MAX_BYTES}"
            ));
        }
        if values_in(schema).count() > MAX_VALUES {
            return Err(format!("it has more than {MAX_VALUES} values"));
        }
        if path_bytes(schema, 0) > MAX_PATH_BYTES {
            return Err(format!(
                "its names and ids are so long that its paths have more than {MAX_PATH_BYTES} \
                 bytes"
            ));
        }
        // With two, where a reference leads depends on the path to it, and paths multiply.
        let is_dynamic = |value: &&Value| {
            value["$dynamicAnchor"].is_string() || value["$recursiveAnchor"] == true
        };
        if values_in(schema).filter(is_dynamic).count() > 1 {
            return Err("it has more than one dynamic anchor".into());
        }

        let graph = Graph::of(schema).map_err(|error| error.to_string())?;
        if graph.targets.len() > MAX_TARGETS {
            return Err(format!("it refers to more than {MAX_TARGETS} definitions"));
        }
        let has_references = !graph.targets.is_empty();
        let mut shape = Self {
            bytes,
            rules: 1,
            chain: 1,
            has_references,
            patterns: graph.patterns,
        };
        let mut known = HashMap::new();
        for &subschema in graph.edges.keys() {
            let expansion = expand(&graph.edges, subschema, 1, &mut known)?;
            shape.rules = shape.rules.max(expansion.rules);
            shape.chain = shape.chain.max(expansion.chain);
        }
        Ok(shape)
    }
}

/// `value` and every value inside it.
pub(super) fn values_in(value: &Value) -> impl Iterator<Item = &Value> {
    let mut left = vec![value];
    std::iter::from_fn(move || {
        let value = left.pop()?;
        match value {
            Value::Array(items) => left.extend(items),
            Value::Object(fields) => left.extend(fields.values()),
            _ => {}
        }
        Some(value)
    })
}

/// The length of the paths to `value` and to all values inside it. An id is part of the paths below
/// it.
fn path_bytes(value: &Value, own: usize) -> usize {
    let inside = match value {
        Value::Array(items) => items.iter().map(|item| path_bytes(item, own + 1)).sum(),
        Value::Object(fields) => {
            let id_bytes: usize = ["$id", "id"]
                .iter()
                .filter_map(|key| value[key].as_str())
                .map(str::len)
                .sum();
            fields
                .iter()
                .map(|(name, field)| path_bytes(field, own + id_bytes + name.len() + 1))
                .sum()
        }
        _ => 0,
    };
    own + inside
}

/// A subschema, by its place in memory.
type Address = *const Value;

/// The subschemas that a check can reach.
#[derive(Default)]
struct Graph {
    /// For each subschema, those that it applies to the same value.
    edges: HashMap<Address, Vec<Address>>,
    /// Those that a reference leads to.
    targets: HashSet<Address>,
    patterns: BTreeSet<String>,
}

impl Graph {
    fn of(root: &Value) -> Result<Self, ReferencingError> {
        const BASE: &str = "json-schema:///";
        let draft = Draft::default().detect(root);
        let resource = draft.create_resource_ref(root);
        let registry = Registry::new()
            .draft(draft)
            .add(BASE, resource)?
            .prepare()?;
        let resolver = registry
            .resolver(jsonschema::uri::from_str(BASE)?)
            .in_subresource(resource)?;

        let mut graph = Self::default();
        let mut left = vec![(root, resolver, draft)];
        while let Some((schema, resolver, draft)) = left.pop() {
            if graph.edges.contains_key(&Address::from(schema)) {
                continue;
            }
            let mut edges = Vec::new();
            for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
                if let Some(reference) = schema[keyword].as_str() {
                    let target = resolver.lookup(reference)?.into_inner();
                    edges.push(Address::from(target.0));
                    graph.targets.insert(Address::from(target.0));
                    left.push(target);
                }
            }
            for keyword in SAME_VALUE.into_iter().chain(PARTS) {
                for subschema in subschemas(schema, keyword) {
                    if SAME_VALUE.contains(&keyword) {
                        edges.push(Address::from(subschema));
                    }
                    let draft = draft.detect(subschema);
                    left.push((
                        subschema,
                        resolver.in_subresource(draft.create_resource_ref(subschema))?,
                        draft,
                    ));
                }
            }
            graph.edges.insert(Address::from(schema), edges);
            graph
                .patterns
                .extend(schema["pattern"].as_str().map(str::to_owned));
            if let Some(by_pattern) = schema["patternProperties"].as_object() {
                graph.patterns.extend(by_pattern.keys().cloned());
            }
        }
        Ok(graph)
    }
}

fn subschemas<'a>(schema: &'a Value, keyword: &str) -> Vec<&'a Value> {
    match schema.get(keyword) {
        None => Vec::new(),
        Some(Value::Array(subschemas)) => subschemas.iter().collect(),
        Some(Value::Object(named)) if NAMED.contains(&keyword) => named.values().collect(),
        Some(subschema) => vec![subschema],
    }
}

/// A subschema with its references written out, as far as it applies to one value.
#[derive(Clone, Copy)]
struct Expansion {
    rules: usize,
    chain: usize,
}

fn expand(
    edges: &HashMap<Address, Vec<Address>>,
    subschema: Address,
    depth: usize,
    known: &mut HashMap<Address, Expansion>,
) -> Result<Expansion, String> {
    if let Some(expansion) = known.get(&subschema) {
        return Ok(*expansion);
    }
    let too_deep =
        || format!("its references and unions form a cycle, or nest more than {MAX_CHAIN} deep");
    if depth > MAX_CHAIN {
        return Err(too_deep());
    }
    let mut expansion = Expansion { rules: 1, chain: 1 };
    for &next in edges[&subschema].iter().filter(|next| **next != subschema) {
        let inner = expand(edges, next, depth + 1, known)?;
        expansion.rules += inner.rules;
        expansion.chain = expansion.chain.max(inner.chain + 1);
    }
    // The validator follows a subschema's reference to itself once, and so applies it twice.
    if edges[&subschema].contains(&subschema) {
        expansion.rules *= 2;
        expansion.chain += 2;
    }
    if expansion.rules > MAX_RULES {
        return Err(format!(
            "its references multiply to more than {MAX_RULES} rules for one value"
        ));
    }
    if expansion.chain > MAX_CHAIN {
        return Err(too_deep());
    }
    known.insert(subschema, expansion);
    Ok(expansion)
}
