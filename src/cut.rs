//! Finds where a text can be cut without cutting a word or a grouped number. A policy for personal
//! data would not recognize half an address or card number.

/// How far a cut moves. No address or number is longer.
const MAX_SHIFT_BYTES: usize = 300;

/// The nearest place to cut at or before `at`.
pub(crate) fn cut_point_before(text: &str, at: usize) -> usize {
    let at = text.floor_char_boundary(at);
    (at.saturating_sub(MAX_SHIFT_BYTES)..=at)
        .rfind(|at| is_cut_point(text, *at))
        .unwrap_or(at)
}

/// The nearest place to cut at or after `at`.
pub(crate) fn cut_point_after(text: &str, at: usize) -> usize {
    let at = text.ceil_char_boundary(at);
    (at..=at + MAX_SHIFT_BYTES)
        .find(|at| is_cut_point(text, *at))
        .unwrap_or(at)
}

/// About `bytes` of `text`, half from each end.
pub(crate) fn head_and_tail(text: &str, bytes: usize) -> (&str, &str) {
    let half = bytes.min(text.len()) / 2;
    let tail_start = text.ceil_char_boundary(text.len() - half);
    // A cut that would leave nothing stays where it is.
    let head_end = match cut_point_before(text, half) {
        0 => text.floor_char_boundary(half),
        at => at,
    };
    let tail_start = match cut_point_after(text, tail_start) {
        at if at == text.len() => tail_start,
        at => at,
    };
    (&text[..head_end], &text[tail_start..])
}

/// Keeps `limit` bytes from the two ends of a tool's result, and says so in it.
pub(crate) fn cut_result(text: &mut String, limit: usize) {
    let length = text.len();
    if length > limit {
        let (head, tail) = head_and_tail(text, limit);
        *text = format!(
            "{head}\n[Cut: the result has {length} bytes, and the limit is {limit}.]\n{tail}"
        );
    }
}

fn is_cut_point(text: &str, at: usize) -> bool {
    let Some((head, tail)) = text.split_at_checked(at) else {
        return false;
    };
    let Some((before, after)) = head.chars().next_back().zip(tail.chars().next()) else {
        return true;
    };
    let is_wide_ascii = |c: char| ('\u{ff01}'..='\u{ff5e}').contains(&c);
    let stands_alone = |c: char| c > '\u{3000}' && !is_wide_ascii(c) || ",;\"<>，；".contains(c);
    before.is_whitespace() && after.is_alphabetic() || stands_alone(before) || stands_alone(after)
}
