//! Finds any of a list of words and phrases, in time that is linear in the text.
//!
//! Text and keywords are split into tokens alike: a word of a script that has spaces, or one
//! character of any other. The keywords form a tree of tokens, which a search walks from each token
//! of the text.

use std::collections::HashMap;

use crate::writing::{Script, fold, is_russian, script, stems};

/// No longer word has forms, and stemming one would only cost time.
const MAX_STEMMED_BYTES: usize = 128;
const ROOT: usize = 0;
/// What stands between two phrases of Chinese or Japanese, once it is folded.
const PHRASE_MARKS: &str = ".!?,;:、\n|—()[]《》「」『』【】“”";

pub(super) struct Keywords {
    nodes: Vec<Node>,
    longest_prefix: usize,
}

/// The last token of the beginning of some keywords.
#[derive(Default)]
struct Node {
    /// The next tokens, by each of their forms.
    forms: HashMap<String, Vec<usize>>,
    /// The next tokens of keywords in quotes, which have only one form.
    exact: HashMap<String, Vec<usize>>,
    /// The next tokens that end in `*`.
    prefixes: HashMap<String, Vec<usize>>,
    /// Whether the keyword itself has a break before this token, as `St. Louis` does.
    allows_break: bool,
    ends_keyword: bool,
}

/// Which words of a text a keyword's token stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Matching {
    AnyForm,
    Exact,
    Prefix,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Token {
    text: String,
    /// Whether the end of a sentence parts it from the token before.
    follows_break: bool,
}

impl Keywords {
    pub(super) fn new(keywords: &[String]) -> Result<Self, String> {
        if keywords.is_empty() {
            return Err("it has no keywords".into());
        }
        let mut tree = Self {
            nodes: vec![Node::default()],
            longest_prefix: 0,
        };
        let mut children = HashMap::new();
        for keyword in keywords {
            if keyword.trim().len() > 1 && keyword.trim_start().starts_with('*') {
                return Err(format!(
                    "the keyword `{}` can have a `*` only at its end",
                    keyword.escape_debug()
                ));
            }
            let folded = fold(keyword);
            let mut tokens = tokens(&folded).peekable();
            let mut node = ROOT;
            while let Some(token) = tokens.next() {
                let matching = match keyword.trim().as_bytes() {
                    [.., b'*'] if tokens.peek().is_none() => Matching::Prefix,
                    [b'"', .., b'"'] => Matching::Exact,
                    _ => Matching::AnyForm,
                };
                let child = children.entry((node, token.clone(), matching));
                node = *child.or_insert_with(|| tree.add_child(node, token, matching));
            }
            if node == ROOT {
                return Err(format!(
                    "the keyword `{}` has no letter or digit",
                    keyword.escape_debug()
                ));
            }
            tree.nodes[node].ends_keyword = true;
        }
        Ok(tree)
    }

    fn add_child(&mut self, parent: usize, token: Token, matching: Matching) -> usize {
        let child = self.nodes.len();
        self.nodes.push(Node {
            allows_break: parent == ROOT || token.follows_break,
            ..Node::default()
        });
        match matching {
            Matching::AnyForm => {
                for form in forms(&token.text) {
                    self.nodes[parent]
                        .forms
                        .entry(form)
                        .or_default()
                        .push(child);
                }
            }
            Matching::Exact => self.nodes[parent]
                .exact
                .entry(token.text)
                .or_default()
                .push(child),
            Matching::Prefix => {
                self.longest_prefix = self.longest_prefix.max(token.text.len());
                self.nodes[parent]
                    .prefixes
                    .entry(token.text)
                    .or_default()
                    .push(child);
            }
        }
        child
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        // Text may quote JSON, where a line break is written with a letter.
        let unescaped = || {
            text.replace(r"\n", "\n")
                .replace(r"\r", " ")
                .replace(r"\t", " ")
        };
        self.search(text) || text.contains('\\') && self.search(&unescaped())
    }

    fn search(&self, text: &str) -> bool {
        let mut reached = Vec::new();
        for token in tokens(&fold(text)) {
            reached.push(ROOT);
            reached = self.advance(&reached, &token);
            if reached.iter().any(|&node| self.nodes[node].ends_keyword) {
                return true;
            }
        }
        false
    }

    /// The nodes that `token` leads to from any of `parents`.
    fn advance(&self, parents: &[usize], token: &Token) -> Vec<usize> {
        let forms = forms(&token.text);
        let longest_prefix = self.longest_prefix.min(token.text.len());
        let mut children: Vec<usize> = Vec::new();
        for &parent in parents {
            let node = &self.nodes[parent];
            let prefixes = (1..=longest_prefix).filter_map(|length| token.text.get(..length));
            children.extend(
                prefixes
                    .filter_map(|prefix| node.prefixes.get(prefix))
                    .flatten(),
            );
            children.extend(
                forms
                    .iter()
                    .filter_map(|form| node.forms.get(form))
                    .flatten(),
            );
            children.extend(node.exact.get(&token.text).into_iter().flatten());
        }
        children.retain(|&child| !token.follows_break || self.nodes[child].allows_break);
        children.sort_unstable();
        children.dedup();
        children
    }
}

/// Two tokens match if they have any of these in common.
fn forms(token: &str) -> Vec<String> {
    if token.len() > MAX_STEMMED_BYTES || !token.starts_with(is_spaced) {
        return vec![token.to_owned()];
    }
    if is_russian(token) {
        return stems(token);
    }
    // The English stemmer also joins words like `execution` and `executive`, and blocking one must
    // not block the other.
    stems(token)
        .into_iter()
        .map(|stem| format!("{stem} {}", without_inflection(token)))
        .collect()
}

/// Cuts all that the English endings of number and tense can add or change, and often more.
fn without_inflection(mut word: &str) -> &str {
    loop {
        let doubled = word
            .chars()
            .next_back()
            .and_then(|last| word.strip_suffix(last).filter(|it| it.ends_with(last)));
        let shorter = ["ing", "ed", "s", "e", "i", "y"]
            .into_iter()
            .find_map(|ending| word.strip_suffix(ending));
        match shorter.or(doubled) {
            Some(shorter) => word = shorter,
            None => return word,
        }
    }
}

fn is_spaced(c: char) -> bool {
    script(c) == Some(Script::Spaced)
}

/// Punctuation makes no token, but for the `+` and `#` that some names end in.
fn tokens(mut folded: &str) -> impl Iterator<Item = Token> {
    let mut follows_word = true;
    std::iter::from_fn(move || {
        let (start, first) = folded
            .char_indices()
            .find(|&(_, c)| script(c).is_some() || "+#".contains(c))?;
        let (gap, rest) = folded.split_at(start);
        let is_word = is_spaced(first);
        let length = if is_word {
            rest.find(|c| !is_spaced(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        // Where no spaces show the words, even a comma shows that two characters are not one word.
        let parts_characters =
            !is_word && !follows_word && gap.contains(|c| PHRASE_MARKS.contains(c));
        let token = Token {
            text: rest[..length].to_owned(),
            follows_break: parts_characters || ends_sentence(gap),
        };
        follows_word = is_word;
        folded = &rest[length..];
        Some(token)
    })
}

/// `gap` is all that stands between two tokens. The dot of `example.com` ends no sentence, nor does
/// a wrapped line.
fn ends_sentence(gap: &str) -> bool {
    let has_stop = gap
        .split_once(['.', '!', '?'])
        .is_some_and(|(_, after)| after.contains(char::is_whitespace));
    let begins_paragraph_or_item = gap
        .split_once('\n')
        .is_some_and(|(_, after)| after.contains(['\n', '-', '*', '•']));
    has_stop || begins_paragraph_or_item || gap.contains(['。', '।', '؟'])
}

#[cfg(test)]
mod tests {
    use super::Keywords;

    #[test]
    fn a_keyword_is_a_whole_word_in_any_case_width_or_script() {
        let keywords = [
            "ass",
            "stock tips",
            "крипт*",
            "赌博",
            "C++",
            "café",
            "straße",
        ]
        .map(String::from);
        let keywords = Keywords::new(&keywords).unwrap();
        for text in [
            "ASS!",
            "ａｓｓ",
            "a\u{200b}ss",
            "Stock\n  tips?",
            "про Криптовалюту",
            "我想赌博吗",
            "用ass吧",
            "in c++.",
            "CAFE",
            "STRASSE",
            r"{a: 'my\nass'}",
        ] {
            assert!(keywords.are_in(text), "{text}");
        }
        for text in ["class", "assume", "stock", "скрипт", "c", ""] {
            assert!(!keywords.are_in(text), "{text}");
        }
    }
}
