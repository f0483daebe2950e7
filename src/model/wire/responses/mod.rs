//! OpenAI's Responses format.

mod decode;
mod encode;

pub(super) use decode::Assembler;
pub(super) use encode::encode;
