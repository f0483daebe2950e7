//! OpenAI's Chat Completions and Responses, with an agent's name as the model.

mod chat;
mod chunks;
mod models;
mod options;
mod paused;
mod reply;
mod responses;

pub(super) use chat::{CompletionRequest, complete};
pub(super) use models::{model, models};
pub(super) use responses::{ResponseRequest, create_response, read_response};
