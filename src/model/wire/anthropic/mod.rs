//! Anthropic's Messages format.

mod decode;
mod encode;

pub(super) use decode::Assembler;
pub(super) use encode::encode;

pub(super) const VERSION: &str = "2026-10-21";
