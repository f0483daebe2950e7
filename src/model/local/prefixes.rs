//! What the model has already read. Reading is slow on a CPU, and each call repeats most of an
//! earlier one.

use std::collections::VecDeque;

use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::{MAX_SEQ_LEN, ModelWeights};

use super::BoxError;

/// A token's attention state takes 0.4 MB in the default model.
const KEPT_TOKENS: usize = MAX_SEQ_LEN;

/// The model after it has read `tokens`. A clone shares the weights, and goes its own way from
/// there.
#[derive(Clone)]
pub(super) struct Reader {
    model: ModelWeights,
    tokens: Vec<u32>,
}

impl Reader {
    pub(super) fn position(&self) -> usize {
        self.tokens.len()
    }

    /// Reads on, and gives the scores of the token to follow.
    pub(super) fn read(&mut self, tokens: &[u32]) -> Result<Vec<f32>, BoxError> {
        let scores = self.model.forward(
            &Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?,
            self.tokens.len(),
        )?;
        self.tokens.extend(tokens);
        Ok(scores.squeeze(0)?.to_vec1()?)
    }
}

pub(super) struct Prefixes {
    blank: Reader,
    /// The one that was used longest ago comes first.
    kept: VecDeque<Reader>,
}

impl Prefixes {
    pub(super) fn new(model: ModelWeights) -> Self {
        Self {
            blank: Reader {
                model,
                tokens: Vec::new(),
            },
            kept: VecDeque::new(),
        }
    }

    /// The reader that is furthest into `prompt`, but not through it.
    pub(super) fn best(&mut self, prompt: &[u32]) -> Reader {
        let fits = |reader: &&Reader| {
            reader.position() < prompt.len() && prompt.starts_with(&reader.tokens)
        };
        let best = self
            .kept
            .iter()
            .filter(fits)
            .max_by_key(|reader| reader.position())
            .unwrap_or(&self.blank)
            .clone();
        self.keep(&best);
        best
    }

    pub(super) fn keep(&mut self, reader: &Reader) {
        self.kept.retain(|other| other.tokens != reader.tokens);
        self.kept.push_back(reader.clone());
        while self.kept.iter().map(Reader::position).sum::<usize>() > KEPT_TOKENS {
            self.kept.pop_front();
        }
    }
}
