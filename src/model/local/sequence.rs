//! Tokens that the model has read, with their key-value cache.

use candle_core::{DType, Result, Tensor};

/// A token takes 0.2 MB in the default model at this precision.
const PRECISION: DType = DType::F16;
/// A cache grows by this many tokens at a time, since growing copies it.
const GROWTH: usize = 64;

#[derive(Default)]
pub(super) struct Sequence {
    tokens: Vec<u32>,
    /// Each has room for `tokens`, and may have more.
    layers: Vec<LayerCache>,
}

pub(super) struct LayerCache {
    /// By head, dimension and position. Transposed so, a few queries multiply five times as fast.
    pub(super) keys: Tensor,
    /// By head, position and dimension.
    pub(super) values: Tensor,
}

const KEY_POSITIONS: usize = 2;
const VALUE_POSITIONS: usize = 1;

impl Sequence {
    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many tokens its memory has room for.
    pub(super) fn capacity(&self) -> usize {
        self.layers.first().map_or(0, LayerCache::positions)
    }

    /// Stores one layer's keys and values for the next tokens, and gives all that the layer has.
    pub(super) fn cache(&mut self, layer: usize, new: &LayerCache) -> Result<LayerCache> {
        let new = new.map(|part, _| part.to_dtype(PRECISION)?.contiguous())?;
        let position = self.tokens.len();
        let length = position + new.positions();
        if layer == self.layers.len() {
            self.layers.push(new.copy(0, length)?);
        }
        let cache = &mut self.layers[layer];
        if cache.positions() < length {
            *cache = cache.copy(position, length)?;
        }
        cache.keys.slice_set(&new.keys, KEY_POSITIONS, position)?;
        cache
            .values
            .slice_set(&new.values, VALUE_POSITIONS, position)?;
        cache.map(|part, axis| part.narrow(axis, 0, length))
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
    pub(super) fn prefix(&self, length: usize) -> Result<Self> {
        let layers = self.layers.iter().map(|cache| cache.copy(length, length));
        Ok(Self {
            tokens: self.tokens[..length].to_vec(),
            layers: layers.collect::<Result<_>>()?,
        })
    }
}

impl LayerCache {
    fn positions(&self) -> usize {
        self.values.dims()[VALUE_POSITIONS]
    }

    /// A copy of the first `length` positions, with room for more than `needed`.
    fn copy(&self, length: usize, needed: usize) -> Result<Self> {
        self.map(|part, axis| {
            let mut shape = part.dims().to_vec();
            shape[axis] = (needed + 1).next_multiple_of(GROWTH);
            let copy = Tensor::zeros(shape, PRECISION, part.device())?;
            copy.slice_set(&part.narrow(axis, 0, length)?.contiguous()?, axis, 0)?;
            Ok(copy)
        })
    }

    /// `change` gets the keys and then the values, each with the axis of its positions.
    fn map(&self, change: impl Fn(&Tensor, usize) -> Result<Tensor>) -> Result<Self> {
        Ok(Self {
            keys: change(&self.keys, KEY_POSITIONS)?,
            values: change(&self.values, VALUE_POSITIONS)?,
        })
    }
}
