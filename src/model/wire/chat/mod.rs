//! OpenAI's Chat Completions format, which most model servers speak.

mod calls;
mod decode;
mod encode;
mod reply;
mod request;

pub(super) use decode::ChatDecoder;
pub(super) use encode::encode;
