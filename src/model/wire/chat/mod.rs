//! OpenAI's Chat Completions format, which most model servers speak.

mod decode;
mod encode;

pub(super) use decode::Assembler;
pub(super) use encode::encode;
