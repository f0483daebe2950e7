use std::fs::File;
use std::path::Path;

use candle_core::quantized::GgmlDType;
use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;

use super::tiny_gguf;
use crate::model::local::llama::{Input, Llama};
use crate::model::local::prefixes::Prefixes;
use crate::model::local::sequence::Sequence;

fn content(path: &Path) -> Content {
    Content::read(&mut File::open(path).unwrap()).unwrap()
}

fn tiny() -> Llama {
    let (_folder, path) = tiny_gguf();
    Llama::from_gguf(&content(&path), &path).unwrap()
}

fn read(model: &Llama, sequence: &mut Sequence, tokens: &[u32]) -> Vec<f32> {
    let tokens = tokens.to_vec();
    let input = Input {
        sequence,
        tokens,
        scored: 1,
    };
    model.read(&mut [input]).unwrap().remove(0).remove(0).0
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let length = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
    let error = length(&mut found.iter().zip(expected).map(|(a, b)| a - b));
    let size = length(&mut expected.iter().copied());
    assert_eq!(found.len(), expected.len());
    // The cache has half precision, whose rounding these random weights magnify to a few percent.
    assert!(error < size * 0.1, "off by {error} of {size}");
}

#[test]
fn it_gives_the_logits_of_candles_own_llama() {
    let (_folder, path) = tiny_gguf();
    let content = content(&path);
    let mut file = File::open(path).unwrap();
    let ours = tiny();
    let dtype = |name: &str| content.tensor_infos[name].ggml_dtype;
    assert_eq!(dtype("blk.0.ffn_down.weight"), GgmlDType::Q4K);
    assert_eq!(dtype("token_embd.weight"), GgmlDType::Q8_0);
    let mut reference = ModelWeights::from_gguf(content, &mut file, &Device::Cpu).unwrap();
    let mut sequence = Sequence::default();

    for range in [0..5, 5..6, 6..70, 70..71, 71..140] {
        let tokens: Vec<u32> = range.clone().map(|index| index * 37 % 256).collect();
        let input = Tensor::new(vec![tokens.clone()], &Device::Cpu).unwrap();
        let expected = reference.forward(&input, range.start as usize).unwrap();

        let found = read(&ours, &mut sequence, &tokens);

        assert_close(&found, &expected.to_vec2().unwrap()[0]);
    }
}

#[test]
fn sequences_that_are_read_together_do_not_affect_each_other() {
    let model = tiny();
    let mut begun = Sequence::default();
    read(&model, &mut begun, &[1, 2, 3]);
    let mut inputs = [
        Input {
            sequence: &mut Sequence::default(),
            tokens: vec![9, 8],
            scored: 2,
        },
        Input {
            sequence: &mut begun,
            tokens: vec![4],
            scored: 1,
        },
    ];

    let together = model.read(&mut inputs).unwrap();

    let alone = |tokens: &[u32]| read(&model, &mut Sequence::default(), tokens);
    assert_close(&together[0][0].0, &alone(&[9]));
    assert_close(&together[0][1].0, &alone(&[9, 8]));
    assert_close(&together[1][0].0, &alone(&[1, 2, 3, 4]));
}

#[test]
fn forgotten_tokens_leave_no_trace_wherever_a_page_of_the_cache_ends() {
    let model = tiny();
    let tokens: Vec<u32> = (0..140).collect();
    for kept in [0, 63, 64, 65, 128] {
        let mut fresh = Sequence::default();
        let expected = read(&model, &mut fresh, &[&tokens[..kept], &[200, 201]].concat());
        let mut long = Sequence::default();
        read(&model, &mut long, &tokens);
        let mut copy = long.prefix(kept);
        long.truncate(kept);

        assert_eq!(read(&model, &mut long, &[200, 201]), expected);
        assert_eq!(read(&model, &mut copy, &[200, 201]), expected);
        assert_eq!(long.capacity(), fresh.capacity());
    }
}

#[test]
fn a_short_prefix_is_copied_and_a_long_one_is_taken_over() {
    let model = tiny();
    let first: Vec<u32> = (0..20).collect();
    let mut sequence = Sequence::default();
    read(&model, &mut sequence, &first);
    let mut prefixes = Prefixes::default();
    prefixes.keep(sequence);

    for shared in [4, 15] {
        let prompt = [&first[..shared], &[100, 101]].concat();
        let mut prefix = prefixes.take(&prompt, std::iter::empty());

        assert_eq!(prefix.tokens(), &first[..shared]);
        assert_close(
            &read(&model, &mut prefix, &[100, 101]),
            &read(&model, &mut Sequence::default(), &prompt),
        );
    }
    assert_eq!(prefixes.take(&first, std::iter::empty()).tokens(), [0; 0]);
}

#[test]
fn kept_sequences_give_way_to_running_ones() {
    let model = tiny();
    let mut prefixes = Prefixes::default();
    for token in [1, 2] {
        let mut sequence = Sequence::default();
        read(&model, &mut sequence, &[token; 40]);
        prefixes.keep(sequence);
    }

    prefixes.make_room(1950);

    assert_eq!(
        prefixes.take(&[1; 41], std::iter::empty()).tokens().len(),
        0
    );
    assert_eq!(
        prefixes.take(&[2; 41], std::iter::empty()).tokens().len(),
        40
    );
}

#[test]
fn a_running_sequence_lends_its_prefix() {
    let mut running = Sequence::default();
    read(&tiny(), &mut running, &[1, 2, 3]);

    let prefix = Prefixes::default().take(&[1, 2, 3, 4], [&running].into_iter());

    assert_eq!(prefix.tokens(), [1, 2, 3]);
}
