//! Anthropic's Messages format.

mod decode;
mod encode;
mod reply;
mod request;

pub(super) use decode::AnthropicDecoder;
pub(super) use encode::encode;
