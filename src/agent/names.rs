//! The names of the tools that stand for agents.

use crate::model::ToolSpec;

/// A name such as `ask_NAME` as a model is offered it.
///
/// One that providers take stays as it is. Any other is transliterated, and ends in a hash of the
/// original. The result depends on nothing else in the team, since stored calls and tasks name
/// their tools.
pub(super) fn legal(name: &str) -> String {
    if ToolSpec::is_legal_name(name) {
        return name.to_owned();
    }
    let ascii = any_ascii::any_ascii(name).replace('\'', "");
    let words: Vec<_> = ascii
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    ToolSpec::distinct_name(&words.join("_"), name)
}
