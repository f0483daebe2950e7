//! Tests on a tiny model with random weights, and on a hub of their own.

mod loading;
mod network;
mod replies;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use serde_json::json;
use tempfile::TempDir;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::quantize;
use crate::Message;
use crate::model::request::Request;

/// Two layers, in which four query heads share two heads of keys and values. A token is one byte.
fn write_tiny_model(folder: &Path) {
    let config = json!({
        "model_type": "llama",
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
    });
    let mut alphabet: Vec<_> = ByteLevel::alphabet()
        .into_iter()
        .map(String::from)
        .collect();
    alphabet.sort();
    let markers = [
        json!({"id": 256, "content": "<|im_start|>"}),
        json!({"id": 257, "content": "<|im_end|>"}),
    ];
    let vocab: HashMap<_, _> = alphabet.into_iter().zip(0..).collect();
    let tokenizer = json!({"model": {"vocab": vocab, "merges": []}, "added_tokens": markers});
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    std::fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();

    let mut noise = (1..).map(|n: u32| ((n as f32 * 12.9898).sin() * 43758.547).fract());
    let mut tensor = |shape: &[usize]| {
        let values: Vec<_> = noise.by_ref().take(shape.iter().product()).collect();
        Tensor::from_vec(values, shape, &Device::Cpu)
            .unwrap()
            .to_dtype(DType::BF16)
            .unwrap()
    };
    let mut tensors = HashMap::from([
        ("model.embed_tokens.weight".to_owned(), tensor(&[258, 32])),
        ("model.norm.weight".to_owned(), tensor(&[32])),
    ]);
    for layer in 0..2 {
        for (part, _) in quantize::LAYER {
            let shape: &[usize] = match part {
                "input_layernorm" | "post_attention_layernorm" => &[32],
                "self_attn.k_proj" | "self_attn.v_proj" => &[16, 32],
                "mlp.gate_proj" | "mlp.up_proj" => &[256, 32],
                "mlp.down_proj" => &[32, 256],
                _ => &[32, 32],
            };
            tensors.insert(format!("model.layers.{layer}.{part}.weight"), tensor(shape));
        }
    }
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
}

fn tiny_gguf() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    let file = folder.path().join("tiny.gguf");
    quantize::convert(folder.path(), &file, &drop).unwrap();
    (folder, file)
}

fn request(prompt: &str) -> Request {
    let instructions = "Be brief. ".repeat(10).into();
    Request {
        instructions,
        messages: vec![Message::user(prompt)],
        max_output_tokens: Some(10),
        ..Request::default()
    }
}
