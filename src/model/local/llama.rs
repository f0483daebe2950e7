//! The Llama network on quantized weights.
//!
//! candle's own `quantized_llama` reads one sequence at a time, copies its whole cache for each
//! token, and keeps the embeddings at full size. Here several sequences share one pass over the
//! weights, which is what takes the time on a CPU.

use std::fs::File;
use std::path::Path;

use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{Context, DType, Device, Module, Result, Tensor};
use candle_nn::RmsNorm;
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope_i;
use rayon::prelude::*;

use super::logits::Logits;
use super::sequence::{LayerCache, Sequence};

/// The most tokens in a sequence.
pub(super) const WINDOW: usize = 4096;

pub(super) struct Llama {
    embeddings: QMatMul,
    layers: Vec<Layer>,
    norm: RmsNorm,
    output: QMatMul,
    /// The rotary angles' cosines and sines, with a row for each position.
    cos: Tensor,
    sin: Tensor,
    head_size: usize,
}

struct Layer {
    attention_norm: RmsNorm,
    query: QMatMul,
    key: QMatMul,
    value: QMatMul,
    attention_output: QMatMul,
    feed_forward_norm: RmsNorm,
    gate: QMatMul,
    up: QMatMul,
    down: QMatMul,
}

/// Tokens to add to a sequence.
pub(super) struct Input<'a> {
    pub(super) sequence: &'a mut Sequence,
    pub(super) tokens: Vec<u32>,
    /// After how many of the last tokens the logits are wanted.
    pub(super) scored: usize,
}

/// A GGUF file, from which several threads can read at once.
struct Weights<'a> {
    content: &'a Content,
    path: &'a Path,
}

impl Weights<'_> {
    fn setting(&self, key: &str) -> Result<&Value> {
        let value = self.content.metadata.get(key);
        value.with_context(|| format!("its metadata has no `{key}`"))
    }

    fn tensor(&self, name: &str) -> Result<QTensor> {
        let mut file = File::open(self.path)?;
        self.content
            .tensor(&mut file, &format!("{name}.weight"), &Device::Cpu)
    }

    fn matrix(&self, name: &str) -> Result<QMatMul> {
        let tensor = self.tensor(name)?;
        let (_, columns) = tensor.shape().dims2()?;
        let matrix = QMatMul::from_qtensor(tensor)?;
        // candle rearranges a matrix for this CPU at its first use, which here is in parallel.
        matrix.forward(&Tensor::zeros((1, columns), DType::F32, &Device::Cpu)?)?;
        Ok(matrix)
    }

    fn norm(&self, name: &str) -> Result<RmsNorm> {
        let epsilon = self.setting("llama.attention.layer_norm_rms_epsilon")?;
        let weights = self.tensor(name)?.dequantize(&Device::Cpu)?;
        Ok(RmsNorm::new(weights, epsilon.to_f32()?.into()))
    }

    fn layer(&self, index: u32) -> Result<Layer> {
        let matrix = |name| self.matrix(&format!("blk.{index}.{name}"));
        let norm = |name| self.norm(&format!("blk.{index}.{name}"));
        Ok(Layer {
            attention_norm: norm("attn_norm")?,
            query: matrix("attn_q")?,
            key: matrix("attn_k")?,
            value: matrix("attn_v")?,
            attention_output: matrix("attn_output")?,
            feed_forward_norm: norm("ffn_norm")?,
            gate: matrix("ffn_gate")?,
            up: matrix("ffn_up")?,
            down: matrix("ffn_down")?,
        })
    }
}

impl Llama {
    pub(super) fn from_gguf(content: &Content, path: &Path) -> Result<Self> {
        let weights = Weights { content, path };
        let head_size = weights.setting("llama.rope.dimension_count")?.to_u32()? as usize;
        let base = weights.setting("llama.rope.freq_base");
        let angles = rotary_angles(head_size, base.map_or(Ok(10_000.0), Value::to_f32)?)?;
        let (embeddings, output) = if content.tensor_infos.contains_key("output.weight") {
            let embeddings = QMatMul::from_qtensor(weights.tensor("token_embd")?)?;
            (embeddings, weights.matrix("output")?)
        } else {
            let tied = weights.matrix("token_embd")?;
            (tied.clone(), tied)
        };
        let layers = (0..weights.setting("llama.block_count")?.to_u32()?).into_par_iter();
        Ok(Self {
            embeddings,
            layers: layers
                .map(|index| weights.layer(index))
                .collect::<Result<_>>()?,
            norm: weights.norm("output_norm")?,
            output,
            cos: angles.cos()?,
            sin: angles.sin()?,
            head_size,
        })
    }

    /// Extends each input's sequence, and gives the logits that each input wants.
    pub(super) fn read(&self, inputs: &mut [Input<'_>]) -> Result<Vec<Vec<Logits>>> {
        let mut tokens = Vec::new();
        let mut scored_rows = Vec::new();
        for input in inputs.iter() {
            tokens.extend(&input.tokens);
            scored_rows.extend((tokens.len() - input.scored..tokens.len()).map(|row| row as u32));
        }
        let tokens = Tensor::new::<Vec<u32>>(tokens, &Device::Cpu)?;
        let mut rows = self.embeddings.embedding(&tokens)?;
        for (index, layer) in self.layers.iter().enumerate() {
            rows = (self.attention(layer, index, &rows, inputs)? + rows)?;
            rows = (layer.feed_forward(&rows)? + rows)?;
        }
        let mut logits = self.score(&rows, scored_rows)?.into_iter().map(Logits);
        let mut by_input = Vec::new();
        for input in inputs {
            input.sequence.push(&input.tokens);
            by_input.push(logits.by_ref().take(input.scored).collect());
        }
        Ok(by_input)
    }

    fn score(&self, rows: &Tensor, chosen: Vec<u32>) -> Result<Vec<Vec<f32>>> {
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        rows.index_select(&Tensor::new(chosen, &Device::Cpu)?, 0)?
            .apply(&self.norm)?
            .apply(&self.output)?
            .to_vec2()
    }

    fn attention(
        &self,
        layer: &Layer,
        index: usize,
        rows: &Tensor,
        inputs: &mut [Input<'_>],
    ) -> Result<Tensor> {
        let rows = layer.attention_norm.forward(rows)?;
        let queries = layer.query.forward(&rows)?;
        let keys = layer.key.forward(&rows)?;
        let values = layer.value.forward(&rows)?;
        let mut attended = Vec::new();
        let mut first_row = 0;
        for Input {
            sequence, tokens, ..
        } in inputs
        {
            let position = sequence.tokens().len();
            let by_head = |all: &Tensor| {
                all.narrow(0, first_row, tokens.len())?
                    .reshape((tokens.len(), (), self.head_size))?
                    .transpose(0, 1)?
                    .contiguous()
            };
            let queries = self.rotate(&by_head(&queries)?, position)?;
            let new = LayerCache {
                keys: self.rotate(&by_head(&keys)?, position)?.t()?,
                values: by_head(&values)?,
            };
            let past = sequence.cache(index, &new)?;
            attended.push(attend(&queries, &past)?);
            first_row += tokens.len();
        }
        layer.attention_output.forward(&Tensor::cat(&attended, 0)?)
    }

    /// Applies the rotary position embedding to tokens that begin at `position`.
    fn rotate(&self, heads: &Tensor, position: usize) -> Result<Tensor> {
        let count = heads.dim(1)?;
        let cos = self.cos.narrow(0, position, count)?;
        let sin = self.sin.narrow(0, position, count)?;
        rope_i(&heads.unsqueeze(0)?, &cos, &sin)?.squeeze(0)
    }
}

impl Layer {
    fn feed_forward(&self, rows: &Tensor) -> Result<Tensor> {
        let rows = self.feed_forward_norm.forward(rows)?;
        let gated = (self.gate.forward(&rows)?.silu()? * self.up.forward(&rows)?)?;
        self.down.forward(&gated)
    }
}

/// Causal attention of a sequence's last tokens. Gives one row for each of them.
fn attend(queries: &Tensor, past: &LayerCache) -> Result<Tensor> {
    let (heads, count, head_size) = queries.dims3()?;
    let (shared_heads, length, _) = past.values.dims3()?;
    // Query heads that share their keys and values are stacked, so that those need no copies.
    let queries = (queries / (head_size as f64).sqrt())?
        .reshape((shared_heads, (), head_size))?
        .to_dtype(past.keys.dtype())?;
    let scores = queries
        .matmul(&past.keys)?
        .to_dtype(DType::F32)?
        .reshape((heads, count, length))?
        .broadcast_add(&causal_mask(count, length)?)?;
    softmax_last_dim(&scores)?
        .reshape((shared_heads, (), length))?
        .to_dtype(past.values.dtype())?
        .matmul(&past.values)?
        .to_dtype(DType::F32)?
        .reshape((heads, count, head_size))?
        .transpose(0, 1)?
        .reshape((count, ()))
}

/// Hides from each of the last `count` of `length` tokens those that follow it.
fn causal_mask(count: usize, length: usize) -> Result<Tensor> {
    let mut mask = vec![0.0; count * length];
    for (row, visible) in mask.chunks_mut(length).zip(length - count + 1..) {
        row[visible..].fill(f32::NEG_INFINITY);
    }
    Tensor::from_vec(mask, (count, length), &Device::Cpu)
}

fn rotary_angles(head_size: usize, base: f32) -> Result<Tensor> {
    let frequencies = (0..head_size)
        .step_by(2)
        .map(|dimension| base.powf(dimension as f32 / head_size as f32).recip());
    let frequencies = Tensor::from_iter(frequencies, &Device::Cpu)?;
    Tensor::arange(0.0, WINDOW as f32, &Device::Cpu)?
        .unsqueeze(1)?
        .broadcast_mul(&frequencies)
}
