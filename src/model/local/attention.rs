//! Causal attention over a paged key-value cache.
//!
//! As tensor operations on a half-precision cache, it would run on one core, and take a fifth of a
//! reply's time. Here the heads are spread over the threads that multiply the weights. The inner
//! loops are candle's, which use SIMD and are fast in a debug build too.

use std::sync::Mutex;

use candle_core::quantized::GgmlType;
use candle_core::{Device, Result, Tensor};
use half::f16;

use crate::util::lock;

/// How many tokens a page of the cache has room for.
const PAGE: usize = 64;

/// What a layer has made of some tokens. Each is by token, head and dimension.
pub(super) struct Projections {
    pub(super) queries: Tensor,
    pub(super) keys: Tensor,
    pub(super) values: Tensor,
}

/// The cache of one head of keys and values. Several query heads may share it.
#[derive(Clone, Default)]
pub(super) struct Head {
    pages: Vec<Page>,
}

/// At half precision, a token takes 0.2 MB in all the heads of the default model.
#[derive(Clone)]
struct Page {
    /// By token and dimension.
    keys: Vec<f16>,
    /// By dimension and token, so that a weighted sum is a dot product.
    values: Vec<f16>,
}

/// Caches the keys and values of the tokens that begin at `position`, and gives a row of attention
/// for each of those tokens.
pub(super) fn attend(heads: &mut Vec<Head>, position: usize, new: &Projections) -> Result<Tensor> {
    let (tokens, head_count, size) = new.keys.dims3()?;
    heads.resize(head_count, Head::default());
    let by_head = |all: &Tensor| all.transpose(0, 1)?.flatten_all()?.to_vec1::<f32>();
    let keys = by_head(&new.keys)?;
    let values = by_head(&new.values)?;
    let queries = by_head(&new.queries.reshape((tokens, head_count, (), size))?)?;
    let shape = Shape {
        position,
        size,
        group: queries.len() / keys.len(),
    };

    let mut attended = vec![0.0; queries.len()];
    let pairs = keys.chunks(tokens * size).zip(values.chunks(tokens * size));
    let per_head = queries.len() / head_count;
    let rows = queries.chunks(per_head).zip(attended.chunks_mut(per_head));
    let jobs = heads.iter_mut().zip(pairs).zip(rows);
    in_parallel(jobs, |((head, (keys, values)), (queries, attended))| {
        head.store(shape, keys, values);
        let weights = head.weights(shape, queries);
        head.add_values(shape, &weights, attended);
    });
    Tensor::from_vec(attended, (head_count, tokens, ()), &Device::Cpu)?
        .transpose(0, 1)?
        .reshape((tokens, ()))
}

#[derive(Clone, Copy)]
struct Shape {
    /// The position of the first new token.
    position: usize,
    /// How many dimensions a head has.
    size: usize,
    /// How many queries a token has for each key.
    group: usize,
}

impl Head {
    /// How many tokens it has room for.
    pub(super) fn capacity(&self) -> usize {
        self.pages.len() * PAGE
    }

    /// A copy that has at least the first `length` tokens.
    pub(super) fn prefix(&self, length: usize) -> Self {
        Self {
            pages: self.pages[..length.div_ceil(PAGE)].to_vec(),
        }
    }

    /// Writes the new tokens' keys and values, and drops the pages after theirs.
    fn store(&mut self, shape: Shape, keys: &[f32], values: &[f32]) {
        let Shape { position, size, .. } = shape;
        let length = position + keys.len() / size;
        self.pages.resize_with(length.div_ceil(PAGE), || Page {
            keys: vec![f16::ZERO; PAGE * size],
            values: vec![f16::ZERO; PAGE * size],
        });
        let mut halves = vec![f16::ZERO; size];
        for ((key, value), at) in keys.chunks(size).zip(values.chunks(size)).zip(position..) {
            let page = &mut self.pages[at / PAGE];
            let slot = at % PAGE;
            f16::from_float(key, &mut page.keys[slot * size..][..size]);
            f16::from_float(value, &mut halves);
            for (dimension, &half) in page.values.chunks_mut(PAGE).zip(&halves) {
                dimension[slot] = half;
            }
        }
    }

    /// For each query, a weight for every slot of the pages. Those after its own token get zero.
    fn weights(&self, shape: Shape, queries: &[f32]) -> Vec<f32> {
        let size = shape.size;
        let slots = self.capacity();
        let mut weights = vec![0.0; queries.len() / size * slots];
        let mut keys = vec![0.0; PAGE * size];
        for (page, start) in self.pages.iter().zip((0..).step_by(PAGE)) {
            f16::to_float(&page.keys, &mut keys);
            for (query, row) in queries.chunks(size).zip(weights.chunks_mut(slots)) {
                for (key, score) in keys.chunks(size).zip(&mut row[start..]) {
                    *score = f32::vec_dot(size, query, key);
                }
            }
        }
        for (query, row) in weights.chunks_mut(slots).enumerate() {
            let (visible, later) = row.split_at_mut(shape.position + query / shape.group + 1);
            softmax(visible, (size as f32).sqrt().recip());
            later.fill(0.0);
        }
        weights
    }

    /// Adds each query's weighted sum of the values to its part of `sums`.
    fn add_values(&self, shape: Shape, weights: &[f32], sums: &mut [f32]) {
        let mut values = vec![0.0; PAGE * shape.size];
        for (page, start) in self.pages.iter().zip((0..).step_by(PAGE)) {
            f16::to_float(&page.values, &mut values);
            let rows = weights.chunks(self.capacity());
            for (row, sum) in rows.zip(sums.chunks_mut(shape.size)) {
                let weights = &row[start..][..PAGE];
                for (dimension, sum) in values.chunks(PAGE).zip(sum) {
                    *sum += f32::vec_dot(PAGE, weights, dimension);
                }
            }
        }
    }
}

fn softmax(scores: &mut [f32], scale: f32) {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut total = 0.0;
    for score in scores.iter_mut() {
        *score = ((*score - highest) * scale).exp();
        total += *score;
    }
    for score in scores {
        *score /= total;
    }
}

/// Works on candle's threads for matrices. They spin between two products, so rayon's threads would
/// find no free core. `work` must use no tensors, since the pool cannot be entered twice.
fn in_parallel<T>(jobs: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let jobs = Mutex::new(jobs);
    let next = || lock(&jobs).next();
    candle_core::utils::barrier_pool().execute(|_| {
        while let Some(job) = next() {
            work(job);
        }
    });
}
