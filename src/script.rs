//! Text as it is compared, whatever its script.

use unicode_normalization::UnicodeNormalization;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Script {
    /// Its words stand between spaces.
    Spaced,
    Han,
    Hiragana,
    Katakana,
    /// Hangul, whose particles join the word, and the scripts of South-East Asia.
    Other,
}

/// `None` for what is no part of a word.
pub(crate) fn script(c: char) -> Option<Script> {
    match c {
        '\u{3005}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}' => Some(Script::Han),
        '\u{3041}'..='\u{309f}' => Some(Script::Hiragana),
        '\u{30a1}'..='\u{30fa}' | '\u{30fc}' => Some(Script::Katakana),
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{ac00}'..='\u{d7af}' => {
            Some(Script::Other)
        }
        _ => (c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c)).then_some(Script::Spaced),
    }
}

/// In lower case and of one width, without accents and invisible characters. The breve of `й` makes another letter.
pub(crate) fn fold(text: &str) -> String {
    let mut base = ' ';
    let is_kept = |c: &char| match c {
        '\u{306}' => base == 'и',
        '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => false,
        _ => {
            base = *c;
            true
        }
    };
    text.nfkd().flat_map(char::to_lowercase).filter(is_kept).nfc().collect()
}
