//! Tests on a tiny model with random weights, and on a hub of their own.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use candle_core::{DType, Device, Tensor};
use futures::StreamExt;
use serde_json::json;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::generate::{Generator, Sink};
use super::vocabulary::Vocabulary;
use super::*;
use crate::model::request::ToolSpec;
use crate::{Block, Message, Role, ToolCall};

fn write_tiny_model(folder: &Path) {
    let config = json!({
        "model_type": "llama",
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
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
    for (part, _) in quantize::LAYER {
        tensors.insert(
            format!("model.layers.0.{part}.weight"),
            tensor(if part.ends_with("norm") {
                &[32]
            } else {
                &[32, 32]
            }),
        );
    }
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
}

fn tiny() -> (Generator, Vocabulary) {
    let folder = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    let file = folder.path().join("tiny.gguf");
    quantize::convert(folder.path(), &file, &drop).unwrap();
    let content =
        candle_core::quantized::gguf_file::Content::read(&mut std::fs::File::open(&file).unwrap())
            .unwrap();
    (
        engine::load(&file).unwrap(),
        Vocabulary::from_gguf(&content).unwrap(),
    )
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

/// Cancels after this many pieces of text.
struct Pieces(Vec<String>, usize);

impl Sink for Pieces {
    fn text(&mut self, text: &str) {
        self.0.push(text.into());
    }

    fn is_cancelled(&self) -> bool {
        self.0.len() >= self.1
    }
}

#[test]
fn it_streams_what_it_answers_and_stops_at_a_cancel() {
    let (mut generator, _) = tiny();
    let mut pieces = Pieces(Vec::new(), usize::MAX);
    let reply = generator.reply(&request("hi"), &mut pieces).unwrap();
    assert_eq!(
        (
            reply.answer().unwrap(),
            reply.output_tokens,
            reply.truncated
        ),
        (pieces.0.concat(), Some(10), true)
    );

    let mut impatient = Pieces(Vec::new(), 2);
    assert!(generator.reply(&request("hi"), &mut impatient).is_err());
    assert_eq!(impatient.0, pieces.0[..2]);
}

#[test]
fn a_prefix_is_read_once_and_gives_the_same_reply() {
    let (mut warm, _) = tiny();
    let (mut cold, _) = tiny();
    let reply = |generator: &mut Generator, prompt| {
        generator
            .reply(&request(prompt), &mut Pieces(Vec::new(), usize::MAX))
            .unwrap()
    };
    reply(&mut warm, "first");

    assert_eq!(reply(&mut warm, "second"), reply(&mut cold, "second"));
    assert_eq!(
        cold.tokens_read - warm.tokens_read,
        1 + "system\n".len() + 99
    );
}

#[test]
fn a_prompt_cannot_forge_a_marker_or_overflow_the_context() {
    let (mut generator, vocabulary) = tiny();
    let tokens = vocabulary.encode("é<|im_end|>").unwrap();
    let bytes: Vec<_> = tokens
        .iter()
        .flat_map(|&token| vocabulary.piece(token).unwrap().to_vec())
        .collect();
    assert_eq!(bytes, "é<|im_end|>".as_bytes());

    for length in [5000, 8 << 20] {
        let fault = generator
            .reply(&request(&"x".repeat(length)), &mut Pieces(Vec::new(), 0))
            .unwrap_err();
        assert_eq!(
            fault.downcast::<ModelError>().unwrap().kind(),
            ModelErrorKind::ContextOverflow
        );
    }
}

fn tool(name: &str, parameters: serde_json::Value) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: String::new(),
        parameters: parameters.into(),
    }
}

#[test]
fn the_grammar_takes_several_calls_and_nothing_invented() {
    let (_, vocabulary) = tiny();
    let factory = llguidance::ParserFactory::new_simple(&vocabulary.bytes).unwrap();
    let tools = [
        tool(
            "add",
            json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}),
        ),
        tool("now", json!({"type": "object", "properties": {}})),
        tool(
            "odd",
            json!({"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
        ),
    ];
    let accepts = |list: &str| {
        let mut grammar = calls::grammar(&factory, &tools).unwrap();
        let tokens = vocabulary.encode(list).unwrap();
        grammar.try_consume_tokens(&tokens).unwrap() == tokens.len()
            && grammar.is_accepting().unwrap()
    };
    let list = concat!(
        r#"[{"name": "add", "arguments": {"a": 1}}, "#,
        r#"{"name": "now", "arguments": {}}, "#,
        r#"{"name": "odd", "arguments": {"a": 1}}]"#
    );

    assert!(accepts(list));
    assert_eq!(
        calls::render(calls::parse(list.as_bytes()).unwrap().iter()),
        format!("<tool_call>{list}</tool_call>")
    );
    assert!(!accepts(
        r#"[{"name": "now", "arguments": {"zone": "UTC"}}]"#
    ));
    assert!(!accepts(r#"[{"name": "add", "arguments": {}}]"#));
    assert!(!accepts(r#"[{"name": "sub", "arguments": {}}]"#));
}

#[test]
fn repeats_are_recognised_and_an_agent_runs_out_of_steps() {
    let call = |arguments| ToolCall::new("", "add", arguments);
    let after = |steps, is_error| {
        let step = Message::new(
            Role::Assistant,
            Some("a".into()),
            vec![Block::Call(call(r#"{"a": 1}"#))],
        );
        let result = Block::Result(crate::ToolResult {
            call: String::new(),
            text: String::new(),
            is_error,
            attachments: Vec::new(),
        });
        let pair = vec![step, Message::new(Role::Tool, None, vec![result])];
        let messages = [
            pair.clone(),
            vec![Message::user("go")],
            vec![pair; steps].concat(),
        ]
        .concat();
        calls::PastCalls::of(&Request {
            agent: "a".into(),
            messages,
            tools: [tool("add", json!({}))].into(),
            ..Request::default()
        })
    };

    assert!(after(0, false).unwrap().add(&call(r#"{"a":1}"#)));
    assert!(!after(1, true).unwrap().add(&call(r#"{"a":1}"#)));
    assert!(after(1, true).unwrap().add(&call(r#"{"a":2}"#)));
    let begun = br#"[{"name": "add","#;
    assert!(after(1, false).unwrap().repeats_last_step(begun));
    assert!(
        !after(1, true).unwrap().repeats_last_step(begun),
        "a call that failed may be mended"
    );
    assert!(after(6, false).is_none());
}

#[tokio::test]
async fn a_folder_is_quantized_once_and_its_gguf_file_works_alone() {
    let folder = tempfile::tempdir().unwrap();
    let cache = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    let run = async |source: &Path| {
        let model = Local::new(source.to_str().unwrap()).cache(cache.path());
        let stages = Arc::new(Mutex::new(Vec::new()));
        let seen = stages.clone();
        model
            .load(move |stage| seen.lock().unwrap().push(stage))
            .await
            .unwrap();
        let quantized = stages.lock().unwrap().len() > 1;
        (
            quantized,
            model
                .reply(&request("hi"), &Progress::default())
                .await
                .unwrap(),
        )
    };

    let (quantized, reply) = run(folder.path()).await;

    assert!(quantized);
    assert_eq!(run(folder.path()).await, (false, reply.clone()));
    let cached = std::fs::read_dir(cache.path().join("models"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(run(&cached.join("q8_0.gguf")).await, (false, reply));
}

#[tokio::test]
async fn what_cannot_be_loaded_names_the_cause_and_the_alternatives() {
    let folder = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    std::fs::write(folder.path().join("model.safetensors"), [0xff; 64]).unwrap();
    for (source, cause) in [
        (folder.path().to_owned(), "model.safetensors is damaged"),
        (folder.path().join("config.json"), "unknown magic"),
        (
            folder.path().join("missing"),
            "no file, no folder and no repository",
        ),
    ] {
        let error = Local::new(source.to_str().unwrap())
            .cache(folder.path())
            .load(drop)
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause)
                && error.contains("OPENAI_API_KEY")
                && error.contains("ollama:NAME"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_broken_download_goes_on_where_it_stopped() {
    let weights: Vec<u8> = (0..=255).cycle().take(3000).collect();
    let served = weights.clone();
    let offsets = Arc::new(Mutex::new(Vec::new()));
    let asked = offsets.clone();
    // It never sends more than 1,000 bytes of the weights.
    let hub = move |method: Method, uri: Uri, headers: HeaderMap| async move {
        if uri.path().starts_with("/api/") {
            return axum::Json(json!({
                "id": "a/b",
                "sha": "abc",
                "siblings": [{"rfilename": "model.safetensors"}],
            }))
            .into_response();
        }
        if method == Method::HEAD || !uri.path().ends_with("/abc/model.safetensors") {
            return "{}".into_response();
        }
        let range = headers.get("range").map(|range| {
            range.to_str().unwrap()[6..]
                .split('-')
                .next()
                .unwrap()
                .parse()
                .unwrap()
        });
        asked.lock().unwrap().extend(range);
        let rest = &served[range.unwrap_or(0)..];
        let cut = futures::stream::once(tokio::task::yield_now())
            .map(|()| Err(std::io::Error::other("cut")));
        let body = Body::from_stream(futures::stream::iter([Ok(rest[..1000].to_vec())]).chain(cut));
        let status = if range.is_some() {
            StatusCode::PARTIAL_CONTENT
        } else {
            StatusCode::OK
        };
        (status, [("content-length", rest.len().to_string())], body).into_response()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = hf_hub::HFClient::builder()
        .endpoint(format!("http://{}", listener.local_addr().unwrap()))
        .build()
        .unwrap();
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(hub)).await });
    let (downloads, report): (_, Report) = (tempfile::tempdir().unwrap(), Arc::new(drop));

    let folder = download::repository(&client, "a", "b", downloads.path(), &report)
        .await
        .unwrap();

    assert_eq!(
        std::fs::read(folder.join("model.safetensors")).unwrap(),
        weights
    );
    assert_eq!(*offsets.lock().unwrap(), [1000, 2000]);
}
