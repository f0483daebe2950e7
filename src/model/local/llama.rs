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
use candle_nn::rotary_emb::rope_i;
use rayon::prelude::*;

use super::attention::Projections;
use super::logits::Logits;
use super::sequence::Sequence;

/// The most tokens in a sequence.
pub(super) const WINDOW: usize = 4096;

pub(super) struct Llama {
    embeddings: QMatMul,
    layers: Vec<Layer>,
    norm: RmsNorm,
    output: QMatMul,
    /// The angle by which each pair of a head's dimensions turns from one position to the next.
    frequencies: Tensor,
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
        let base = base.map_or(Ok(10_000.0), Value::to_f32)?;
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
            frequencies: frequencies(head_size, base)?,
        })
    }

    /// Extends each input's sequence, and gives the logits that each input wants.
    pub(super) fn read(&self, inputs: &mut [Input<'_>]) -> Result<Vec<Vec<Logits>>> {
        let mut tokens = Vec::new();
        let mut positions = Vec::new();
        let mut scored_rows = Vec::new();
        for input in inputs.iter() {
            positions.extend((input.sequence.tokens().len()..).take(input.tokens.len()));
            tokens.extend(&input.tokens);
            scored_rows.extend((tokens.len() - input.scored..tokens.len()).map(|row| row as u32));
        }
        let tokens = Tensor::new::<Vec<u32>>(tokens, &Device::Cpu)?;
        let rotation = Rotation::new(&positions, &self.frequencies)?;
        let mut rows = self.embeddings.embedding(&tokens)?;
        for (index, layer) in self.layers.iter().enumerate() {
            rows = (layer.attention(index, &rows, &rotation, inputs)? + rows)?;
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
        let rows = rows.index_select(&Tensor::new(chosen, &Device::Cpu)?, 0)?;
        let [logits] = multiply(&self.norm.forward(&rows)?, [&self.output])?;
        logits.to_vec2()
    }
}

impl Layer {
    fn attention(
        &self,
        index: usize,
        rows: &Tensor,
        rotation: &Rotation,
        inputs: &mut [Input<'_>],
    ) -> Result<Tensor> {
        let rows = self.attention_norm.forward(rows)?;
        let [queries, keys, values] = multiply(&rows, [&self.query, &self.key, &self.value])?;
        let queries = rotation.apply(&queries)?;
        let keys = rotation.apply(&keys)?;
        let values = values.reshape(keys.shape())?;
        let mut attended = Vec::new();
        let mut first_row = 0;
        for input in inputs {
            let own_rows = |all: &Tensor| all.narrow(0, first_row, input.tokens.len());
            let new = Projections {
                queries: own_rows(&queries)?,
                keys: own_rows(&keys)?,
                values: own_rows(&values)?,
            };
            attended.push(input.sequence.attend(index, &new)?);
            first_row += input.tokens.len();
        }
        let [output] = multiply(&Tensor::cat(&attended, 0)?, [&self.attention_output])?;
        Ok(output)
    }

    fn feed_forward(&self, rows: &Tensor) -> Result<Tensor> {
        let rows = self.feed_forward_norm.forward(rows)?;
        let [gate, up] = multiply(&rows, [&self.gate, &self.up])?;
        let [output] = multiply(&(gate.silu()? * up)?, [&self.down])?;
        Ok(output)
    }
}

/// The product of `rows` with each of `matrices`, by candle's fused kernel where the CPU has one.
///
/// That kernel prepares the rows once for all matrices. It is right for a single matrix too: on a
/// CPU with AMX, the other keeps a further copy of the weights, 2 GB for the default model.
fn multiply<const N: usize>(rows: &Tensor, matrices: [&QMatMul; N]) -> Result<[Tensor; N]> {
    let quantized = matrices.iter().map(|matrix| match matrix {
        QMatMul::QTensor(weights) => Some(&**weights),
        _ => None,
    });
    let fused = match quantized.collect::<Option<Vec<_>>>() {
        Some(weights) => QTensor::gemv_fused_shared_lhs(&weights, rows)?,
        None => None,
    };
    let one_by_one = || matrices.iter().map(|it| it.forward(rows)).collect();
    let products: Vec<_> = fused.map_or_else(one_by_one, Ok)?;
    products.try_into().ok().context("a product is missing")
}

/// The rotary position embedding for the tokens of one pass.
struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotation {
    fn new(positions: &[usize], frequencies: &Tensor) -> Result<Self> {
        let positions = positions.iter().map(|&position| position as f32);
        let angles = Tensor::from_iter(positions, &Device::Cpu)?
            .reshape(((), 1, 1))?
            .broadcast_mul(frequencies)?;
        Ok(Self {
            cos: angles.cos()?,
            sin: angles.sin()?,
        })
    }

    /// Takes a row for each token, and gives it by token, head and dimension.
    fn apply(&self, rows: &Tensor) -> Result<Tensor> {
        let (tokens, _, pairs) = self.cos.dims3()?;
        let heads = rows.reshape((tokens, (), 1, 2 * pairs))?;
        rope_i(&heads, &self.cos, &self.sin)?.squeeze(2)
    }
}

fn frequencies(head_size: usize, base: f32) -> Result<Tensor> {
    let frequencies = (0..head_size)
        .step_by(2)
        .map(|dimension| base.powf(dimension as f32 / head_size as f32).recip());
    Tensor::from_iter(frequencies, &Device::Cpu)
}
