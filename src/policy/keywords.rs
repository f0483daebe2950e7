//! Finds any of a list of words and phrases, in time that is linear in the text.

use regex::RegexBuilder;

use crate::script::{Script, fold, script};

pub(super) struct Keywords(regex::Regex);

impl Keywords {
    pub(super) fn new(keywords: &[String]) -> Result<Self, String> {
        let pattern = |keyword: &String| {
            let (stem, is_prefix) = keyword.trim().strip_suffix('*').map_or((&**keyword, false), |stem| (stem, true));
            let words = words(stem);
            match words.trim() {
                _ if stem.trim_start().starts_with('*') => {
                    Err(format!("the keyword `{}` can have a `*` only at its end", keyword.escape_debug()))
                }
                "" => Err(format!("the keyword `{}` has no letter or digit", keyword.escape_debug())),
                _ => Ok(regex::escape(if is_prefix { words.trim_end() } else { &words })),
            }
        };
        let patterns = keywords.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        if patterns.is_empty() {
            return Err("it has no keywords".into());
        }
        let regex = RegexBuilder::new(&patterns.join("|")).size_limit(256 << 20).build();
        regex.map(Self).map_err(|error| error.to_string())
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        // Text may quote JSON, where a line break is written with a letter.
        let unescaped = || [r"\n", r"\r", r"\t"].iter().fold(text.to_owned(), |text, escape| text.replace(escape, " "));
        self.0.is_match(&words(text)) || text.contains('\\') && self.0.is_match(&words(&unescaped()))
    }
}

/// The folded text with one space around each word of a script that has spaces, and no punctuation but the `+` and `#`
/// that some names end in.
fn words(text: &str) -> String {
    let (mut words, mut in_word) = (String::with_capacity(text.len() + 2), false);
    for c in fold(text).replace('ß', "ss").chars() {
        let is_spaced = script(c) == Some(Script::Spaced);
        if is_spaced != in_word && !words.ends_with(' ') {
            words.push(' ');
        }
        in_word = is_spaced;
        words.extend((script(c).is_some() || "+#".contains(c)).then_some(c));
    }
    words + if in_word { " " } else { "" }
}

#[cfg(test)]
mod tests {
    use super::Keywords;

    #[test]
    fn a_keyword_is_a_whole_word_in_any_case_width_or_script() {
        let keywords = ["ass", "stock tips", "крипт*", "赌博", "C++", "café", "straße"].map(String::from);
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
