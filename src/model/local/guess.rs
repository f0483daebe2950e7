//! Guesses the next tokens from earlier text, which is known as prompt lookup decoding.
//!
//! Reading a few more tokens in one pass costs much less than another pass. A guess counts only
//! where the model then chooses the same token, so a wrong one costs only time.

/// A shorter match is mostly chance.
const SHORTEST_MATCH: usize = 2;
const LONGEST_GUESS: usize = 7;

/// What followed the ending of `tokens` where it last occurred. The longer the ending that has
/// occurred before, the longer the guess.
pub(super) fn continuation(tokens: &[u32]) -> &[u32] {
    let match_length = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        let pairs = pairs.take(LONGEST_GUESS);
        pairs.take_while(|(earlier, last)| earlier == last).count()
    };
    let matches = (0..tokens.len()).map(|end| (match_length(end), end));
    match matches.max() {
        Some((length, end)) if length >= SHORTEST_MATCH => {
            &tokens[end..tokens.len().min(end + length)]
        }
        _ => &[],
    }
}
