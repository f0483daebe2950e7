//! Anthropic's Messages format.

mod decode;
mod encode;
mod reply;
mod request;

pub(super) use decode::AnthropicDecoder;
pub(crate) use encode::MODEST_CAP;
pub(super) use encode::encode;
pub(super) use encode::tool;
