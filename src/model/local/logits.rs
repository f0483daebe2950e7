//! The model's scores for the next token, and the choice of one.

use std::collections::HashSet;

use candle_core::{Device, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling};

use super::BoxError;

const REPEAT_PENALTY: f32 = 1.1;
const REPEAT_WINDOW: usize = 64;

/// A score for each token of the vocabulary.
pub(super) struct Logits(pub(super) Vec<f32>);

impl Logits {
    pub(super) fn best(&self) -> Option<u32> {
        let scored = self.0.iter().zip(0..);
        let best = scored.max_by(|(a, _), (b, _)| a.total_cmp(b));
        best.map(|(_, token)| token)
    }

    pub(super) fn allow_only(&mut self, is_allowed: impl Fn(u32) -> bool) {
        for (score, token) in self.0.iter_mut().zip(0..) {
            if !is_allowed(token) {
                *score = f32::NEG_INFINITY;
            }
        }
    }

    pub(super) fn discourage_repeats(&mut self, written: &[u32]) {
        let recent: HashSet<_> = written.iter().rev().take(REPEAT_WINDOW).collect();
        for &token in recent {
            if let Some(score) = self.0.get_mut(token as usize) {
                *score = (*score / REPEAT_PENALTY).min(*score * REPEAT_PENALTY);
            }
        }
    }

    pub(super) fn sample(self, sampler: &mut LogitsProcessor) -> Result<u32, BoxError> {
        if self.0.iter().any(|score| score.is_nan()) {
            return Err("its weights give scores that are no numbers".into());
        }
        Ok(sampler.sample(&Tensor::new(self.0, &Device::Cpu)?)?)
    }
}

/// Takes the best token, unless there is a temperature above zero.
pub(super) fn sampler(temperature: Option<f64>) -> LogitsProcessor {
    let sampling = match temperature {
        Some(temperature) if temperature > 1e-7 => Sampling::TopKThenTopP {
            k: 100,
            p: 0.9,
            temperature,
        },
        _ => Sampling::ArgMax,
    };
    let (_, random_bits) = uuid::Uuid::now_v7().as_u64_pair();
    LogitsProcessor::from_sampling(random_bits, sampling)
}
