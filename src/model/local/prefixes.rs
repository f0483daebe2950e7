//! What the model has read for earlier calls. Reading is slow on a CPU, and each call repeats most
//! of an earlier one.

use std::collections::VecDeque;

use super::sequence::Sequence;

/// Sequences are kept while they and the running ones have room for at most this many tokens.
const KEPT_TOKENS: usize = 2048;

/// The sequence that was used longest ago comes first.
#[derive(Default)]
pub(super) struct Prefixes(VecDeque<Sequence>);

impl Prefixes {
    /// As much of `prompt` as has been read before, in a kept sequence or in one that is `in_use`.
    pub(super) fn take<'a>(
        &mut self,
        prompt: &[u32],
        in_use: impl Iterator<Item = &'a Sequence>,
    ) -> Sequence {
        let shared = |sequence: &&Sequence| sequence.reusable_for(prompt);
        let candidates = [in_use.max_by_key(shared), self.0.iter().max_by_key(shared)];
        let Some(best) = candidates.into_iter().flatten().max_by_key(shared) else {
            return Sequence::default();
        };
        let length = shared(&best);
        // A call that goes on from a sequence uses it up. Any other must leave it to its owner.
        let goes_on = length * 4 >= best.tokens().len() * 3;
        let index = self.0.iter().position(|kept| std::ptr::eq(kept, best));
        let Some(index) = index.filter(|_| goes_on) else {
            return best.prefix(length);
        };
        let mut sequence = self.0.remove(index).unwrap_or_default();
        sequence.truncate(length);
        sequence
    }

    pub(super) fn keep(&mut self, sequence: Sequence) {
        self.0.push_back(sequence);
    }

    /// Forgets the oldest sequences, as far as `in_use` tokens of running calls need their memory.
    /// While nothing runs, the latest is kept whatever its length.
    pub(super) fn make_room(&mut self, in_use: usize) {
        let least = usize::from(in_use == 0);
        while self.0.len() > least && in_use + self.capacity() > KEPT_TOKENS {
            self.0.pop_front();
        }
    }

    fn capacity(&self) -> usize {
        self.0.iter().map(Sequence::capacity).sum()
    }
}
