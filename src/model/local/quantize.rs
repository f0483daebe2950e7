//! Converts a folder of safetensors into one GGUF file with quantized weights and the vocabulary.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::files::with_extension;
use super::{BoxError, Loading};

/// The parts of a layer, by their names in safetensors and in GGUF.
pub(super) const LAYER: [(&str, &str); 9] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// How many tensors are quantized at once. Each is in memory at full size meanwhile.
const AT_ONCE: usize = 4;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: std::num::NonZeroU32,
    num_key_value_heads: Option<u32>,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
}

/// Where one tensor's bytes are.
struct Location {
    name: String,
    file: PathBuf,
    data_start: u64,
    info: TensorInfo,
}

/// `target` appears whole or not at all.
pub(super) fn convert(
    folder: &Path,
    target: &Path,
    report: &(dyn Fn(Loading) + Send + Sync),
) -> Result<(), BoxError> {
    let config: Config = read_json(&folder.join("config.json"))?;
    if config.model_type != "llama" {
        return Err(format!(
            "it is of the type `{}`, and only `llama` is supported",
            config.model_type
        )
        .into());
    }
    let heads = config.num_attention_heads.get();
    let head_size = config.hidden_size / config.num_attention_heads;
    let mut metadata = vec![
        ("general.architecture", Value::String("llama".into())),
        ("llama.block_count", Value::U32(config.num_hidden_layers)),
        ("llama.embedding_length", Value::U32(config.hidden_size)),
        ("llama.attention.head_count", Value::U32(heads)),
        (
            "llama.attention.head_count_kv",
            Value::U32(config.num_key_value_heads.unwrap_or(heads)),
        ),
        (
            "llama.attention.layer_norm_rms_epsilon",
            Value::F32(config.rms_norm_eps),
        ),
        ("llama.rope.dimension_count", Value::U32(head_size)),
        (
            "llama.rope.freq_base",
            Value::F32(config.rope_theta.unwrap_or(10_000.0)),
        ),
    ];
    metadata.extend(super::vocabulary::to_gguf(read_json(
        &folder.join("tokenizer.json"),
    )?)?);

    let locations = locate(folder)?;
    let mut tensors = Vec::new();
    for group in locations.chunks(AT_ONCE) {
        report(Loading::Quantizing {
            done: tensors.len() as u64,
            total: locations.len() as u64,
        });
        let quantized = group.par_iter().map(|it| quantize(it, head_size as usize));
        tensors.extend(quantized.collect::<Result<Vec<_>, _>>()?);
    }
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    let tensors: Vec<_> = locations
        .iter()
        .map(|location| location.name.as_str())
        .zip(&tensors)
        .collect();
    let unfinished = target.with_extension("part");
    let mut file = BufWriter::new(File::create(&unfinished)?);
    gguf_file::write(&mut file, &metadata, &tensors)?;
    file.into_inner()?.sync_all()?;
    Ok(fs::rename(unfinished, target)?)
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T, BoxError> {
    let read = || Ok::<_, BoxError>(serde_json::from_slice(&fs::read(file)?)?);
    read().map_err(|error| format!("cannot read {}: {error}", file.display()).into())
}

/// Reads only the files' headers, so that few tensors at a time are in memory at full size.
fn locate(folder: &Path) -> Result<Vec<Location>, BoxError> {
    let mut locations = Vec::new();
    for file in with_extension(folder, "safetensors")? {
        let (data_start, header) =
            header(&file).map_err(|error| format!("{} is damaged: {error}", file.display()))?;
        let known = header
            .tensors()
            .into_iter()
            .filter_map(|(name, info)| Some((gguf_name(&name)?, info.clone())));
        locations.extend(known.map(|(name, info)| Location {
            name,
            file: file.clone(),
            data_start,
            info,
        }));
    }
    locations.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(locations)
}

fn header(file: &Path) -> Result<(u64, Metadata), BoxError> {
    let mut file = File::open(file)?;
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let header: Metadata = serde_json::from_reader(std::io::BufReader::new((&file).take(length)))?;
    let data_start = length.saturating_add(8);
    if data_start.saturating_add(header.data_len() as u64) != file.metadata()?.len() {
        return Err("its length is not what its header says".into());
    }
    Ok((data_start, header))
}

fn gguf_name(name: &str) -> Option<String> {
    let name = match name.strip_suffix(".weight")? {
        "model.embed_tokens" => "token_embd".to_owned(),
        "model.norm" => "output_norm".to_owned(),
        "lm_head" => "output".to_owned(),
        other => {
            let (layer, part) = other.strip_prefix("model.layers.")?.split_once('.')?;
            format!(
                "blk.{layer}.{}",
                LAYER.iter().find(|(known, _)| *known == part)?.1
            )
        }
    };
    Some(name + ".weight")
}

fn quantize(location: &Location, head_size: usize) -> Result<QTensor, BoxError> {
    let Location {
        name,
        file,
        data_start,
        info,
    } = location;
    let mut file = File::open(file)?;
    let (start, end) = info.data_offsets;
    let mut bytes = vec![0; end - start];
    file.seek(SeekFrom::Start(data_start + start as u64))?;
    file.read_exact(&mut bytes)?;
    let mut tensor =
        Tensor::from_raw_buffer(&bytes, info.dtype.try_into()?, &info.shape, &Device::Cpu)?
            .to_dtype(DType::F32)?;
    if name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight") {
        // GGUF rotates neighbouring dimensions of a head, and safetensors its two halves.
        let (rows, columns) = tensor.dims2()?;
        tensor = tensor
            .reshape(((), 2, head_size / 2, columns))?
            .transpose(1, 2)?
            .reshape((rows, columns))?;
    }
    Ok(QTensor::quantize(&tensor, precision(name, tensor.dims()))?)
}

/// The layers get 4.5 bits a weight, for which candle has fast kernels on most CPUs. The
/// embeddings keep 8 bits, since they also score every token, and are a small part of the whole.
fn precision(name: &str, shape: &[usize]) -> GgmlDType {
    let fits =
        |dtype: GgmlDType| matches!(shape, [_, columns] if columns % dtype.block_size() == 0);
    if name.starts_with("blk.") && fits(GgmlDType::Q4K) {
        GgmlDType::Q4K
    } else if fits(GgmlDType::Q8_0) {
        GgmlDType::Q8_0
    } else {
        GgmlDType::F32
    }
}
