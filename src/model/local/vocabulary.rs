//! Text to tokens and back.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use llguidance::ParserFactory;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use serde::Deserialize;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;

use super::BoxError;

pub(super) struct Vocabulary {
    tokens: Arc<Tokens>,
    /// Compiles grammars over these tokens.
    pub(super) grammars: ParserFactory,
    pub(super) turn_start: u32,
    pub(super) turn_end: u32,
}

struct Tokens {
    tokenizer: Tokenizer,
    /// Each token's bytes.
    trie: TokTrie,
}

impl Vocabulary {
    pub(super) fn from_gguf(content: &Content) -> Result<Self, BoxError> {
        let mut tokenizer = Tokenizer::from_gguf(content)?;
        let splitting = content
            .metadata
            .get("tokenizer.ggml.pre")
            .and_then(|name| name.to_string().ok());
        // candle does not know SmolLM's way of splitting, and its fallback puts a space before
        // every text.
        if splitting.is_none_or(|name| ["smollm", "default"].contains(&name.as_str())) {
            let steps = vec![
                Digits::new(true).into(),
                ByteLevel::new(false, true, true).into(),
            ];
            tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
        }
        // A marker that is typed into a prompt stays text.
        tokenizer.set_encode_special_tokens(true);
        let marker = |text| {
            tokenizer
                .token_to_id(text)
                .ok_or("it does not use the ChatML template")
        };
        let turn_start = marker("<|im_start|>")?;
        let turn_end = marker("<|im_end|>")?;
        let words = words(&tokenizer, [turn_start, turn_end]);
        let trie = TokTrie::from(&TokRxInfo::new(words.len().try_into()?, turn_end), &words);
        let tokens = Arc::new(Tokens { tokenizer, trie });
        let mut grammars = ParserFactory::new_simple(&(tokens.clone() as TokEnv))?;
        grammars.quiet();
        Ok(Self {
            tokens,
            grammars,
            turn_start,
            turn_end,
        })
    }

    pub(super) fn encode(&self, text: &str) -> Result<Vec<u32>, BoxError> {
        self.tokens.encode(text)
    }

    /// What the token adds to a text, which may be part of a character. `None` for a marker.
    pub(super) fn piece(&self, token: u32) -> Option<&[u8]> {
        let trie = &self.tokens.trie;
        let bytes = ((token as usize) < trie.vocab_size()).then(|| trie.token(token))?;
        (bytes.len() < 2 || bytes.first() != Some(&TokTrie::SPECIAL_TOKEN_MARKER)).then_some(bytes)
    }
}

impl Tokens {
    fn encode(&self, text: &str) -> Result<Vec<u32>, BoxError> {
        Ok(self.tokenizer.encode(text, false)?.get_ids().to_vec())
    }
}

/// With the real tokenizer, a grammar can write the text that it forces without asking the model.
impl TokenizerEnv for Tokens {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let encode = |text: &str| self.encode(text).unwrap_or_default();
        self.trie.tokenize_with_greedy_fallback(bytes, encode)
    }
}

/// Byte-level tokenizers spell each byte as a printable character: itself if it is one, else the
/// next from U+0100 on.
fn words(tokenizer: &Tokenizer, markers: [u32; 2]) -> Vec<Vec<u8>> {
    let (plain, shifted): (Vec<u8>, Vec<u8>) =
        (0..=255).partition(|byte| matches!(byte, 33..=126 | 161..=172 | 174..));
    let bytes: HashMap<_, _> = plain
        .into_iter()
        .map(|byte| (char::from(byte), byte))
        .chain(('\u{100}'..).zip(shifted))
        .collect();
    let added = tokenizer.get_added_tokens_decoder();
    let word = |id| {
        let token = tokenizer.id_to_token(id).unwrap_or_default();
        if markers.contains(&id) || added.get(&id).is_some_and(|token| token.special) {
            [&[TokTrie::SPECIAL_TOKEN_MARKER], token.as_bytes()].concat()
        } else {
            token
                .chars()
                .filter_map(|c| bytes.get(&c).copied())
                .collect()
        }
    };
    (0..)
        .take(tokenizer.get_vocab_size(true))
        .map(word)
        .collect()
}

/// What is needed of `tokenizer.json`.
#[derive(Deserialize)]
pub(super) struct TokenizerFile {
    model: Pairs,
    #[serde(default)]
    added_tokens: Vec<Added>,
}

#[derive(Deserialize)]
struct Pairs {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

#[derive(Deserialize)]
struct Added {
    id: usize,
    content: String,
}

pub(super) fn to_gguf(file: TokenizerFile) -> Result<[(&'static str, Value); 5], BoxError> {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    let normal = file
        .model
        .vocab
        .into_iter()
        .map(|(token, id)| (id, (token, NORMAL)));
    let added = file
        .added_tokens
        .into_iter()
        .map(|token| (token.id, (token.content, CONTROL)));
    let by_id: std::collections::BTreeMap<_, _> = normal.chain(added).collect();
    if !by_id.keys().copied().eq(0..by_id.len()) {
        return Err("its vocabulary has gaps".into());
    }
    let (tokens, kinds) = by_id
        .into_values()
        .map(|(token, kind)| (Value::String(token), Value::I32(kind)))
        .unzip();
    let merges = file.model.merges.into_iter().map(|merge| match merge {
        Merge::Joined(both) => Value::String(both),
        Merge::Pair(left, right) => Value::String(format!("{left} {right}")),
    });
    Ok([
        ("tokenizer.ggml.model", Value::String("gpt2".into())),
        ("tokenizer.ggml.pre", Value::String("smollm".into())),
        ("tokenizer.ggml.tokens", Value::Array(tokens)),
        ("tokenizer.ggml.token_type", Value::Array(kinds)),
        ("tokenizer.ggml.merges", Value::Array(merges.collect())),
    ])
}
