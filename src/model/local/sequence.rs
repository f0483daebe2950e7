//! Tokens that the model has read, with their key-value cache.

use candle_core::{Result, Tensor};

use super::attention::{self, Head, Projections};

#[derive(Default)]
pub(super) struct Sequence {
    tokens: Vec<u32>,
    /// Each head has all of `tokens`, and may have forgotten ones after them.
    layers: Vec<Vec<Head>>,
}

impl Sequence {
    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many tokens its memory has room for.
    pub(super) fn capacity(&self) -> usize {
        let mut heads = self.layers.iter().flatten();
        heads.next().map_or(0, Head::capacity)
    }

    /// Caches what one layer has made of the next tokens, and gives their attention.
    pub(super) fn attend(&mut self, layer: usize, new: &Projections) -> Result<Tensor> {
        if layer == self.layers.len() {
            self.layers.push(Vec::new());
        }
        attention::attend(&mut self.layers[layer], self.tokens.len(), new)
    }

    /// Adds the tokens that every layer has just cached.
    pub(super) fn push(&mut self, tokens: &[u32]) {
        self.tokens.extend(tokens);
    }

    /// How many of its tokens begin `prompt`. That is never the whole prompt, whose last token must
    /// be read to get the logits of the next.
    pub(super) fn reusable_for(&self, prompt: &[u32]) -> usize {
        let pairs = self
            .tokens
            .iter()
            .zip(&prompt[..prompt.len().saturating_sub(1)]);
        pairs.take_while(|(read, wanted)| read == wanted).count()
    }

    /// Forgets all but the first `length` tokens.
    pub(super) fn truncate(&mut self, length: usize) {
        self.tokens.truncate(length);
    }

    /// A new sequence of the first `length` tokens.
    pub(super) fn prefix(&self, length: usize) -> Self {
        let copy = |heads: &Vec<Head>| heads.iter().map(|head| head.prefix(length)).collect();
        Self {
            tokens: self.tokens[..length].to_vec(),
            layers: self.layers.iter().map(copy).collect(),
        }
    }
}
