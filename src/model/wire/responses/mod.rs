//! OpenAI's Responses format.

mod decode;
mod encode;
mod item;
mod reply;
mod request;

pub(super) use decode::ResponsesDecoder;
pub(super) use encode::encode;
pub(super) use encode::tool;
