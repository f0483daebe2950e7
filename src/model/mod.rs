//! Language models: the [`Model`] trait, the models that come with greenroom, and choosing one by
//! name.
//!
//! The rest of this page is about the models of a [`Provider`].
//!
//! # Moving between providers
//!
//! A thread can go on with any model, after a handoff, a fallback or a restart.
//!
//! - Call ids and tool names are mapped to what each provider takes. Arguments that were not a JSON
//!   object are sent back as `{}`.
//! - Reasoning is sent back only to the provider and model that wrote it, in the field that it came
//!   in. Anthropic binds thinking to the instructions, tools and messages before it. Its thinking
//!   is therefore left out once those have changed, as after a handoff or a summary.
//! - If a server refuses earlier reasoning or the answer's schema, the call is made again without
//!   it, and a warning is logged. That is remembered for the conversation, or for the schema. Newer
//!   reasoning is sent until the server refuses that too.
//! - Tools' schemas are sent without references, `const`, `oneOf` and lists of types, and every
//!   array has `items`. An argument whose name Claude refuses, such as `$top`, is sent under
//!   another name. Arguments are checked against the original schema.
//!
//! # Prompt caches
//!
//! Each request begins with the bytes of the one before. Requests to Anthropic, and to Claude
//! through OpenRouter, are marked for the cache. GPT-6 and Azure get the instructions as the first
//! item of the input, where they are cached.
//!
//! # Typed answers
//!
//! The schema of a typed answer is also given to the server to enforce, with every object closed
//! and every field required. The fields may be given in the order of their names, and a model then
//! writes them in that order. The server gets no schema that has a map, a recursive type, or an
//! optional field that cannot be null. It gets none for an agent with tools either, except at
//! OpenAI, Azure and Anthropic. The answer is checked against the schema in every case.
//!
//! # Reasoning, and calls in text
//!
//! | a reply has | it counts as |
//! | --- | --- |
//! | `<think>…</think>` at its start, closed or not | reasoning, which is not sent back |
//! | a `</think>` that ends a line, with no `<think>` before it | the end of reasoning |
//! | an OpenAI message with the phase `commentary`, before calls | text |
//! | any other such message | reasoning; if the reply has nothing else, the model goes on |
//! | a call of a tool on offer, written as text | that call |
//!
//! Readers of events have already had the reasoning before a lone `</think>` as text, so they get a
//! `model_retry` event that takes it back.
//!
//! A call in text is recognized in the tags of Qwen, GLM, Llama and Mistral. It must follow a line,
//! a sentence or a colon, and must be at the reply's end or on its first lines. A reply that is
//! only the JSON of a call counts too, unless the answer is typed. Anything else stays text, and so
//! does a call under [`ToolChoice::None`].
//!
//! A call or a lone `</think>` also stays text in these cases:
//!
//! - It is in a user's message or a tool's result of the request. The comparison ignores white
//!   space and JSON's escapes.
//! - It is inside a code block, fenced or indented, or a block quote.
//! - The provider has [`Quirk::NoMarkup`].
//!
//! # Bad text
//!
//! Half a surrogate pair, or a byte that is not UTF-8, is read as U+FFFD. A pair that is split over
//! two events of a stream is joined.

mod attachments;
mod catalog;
mod fallback;
#[cfg(feature = "local")]
mod local;
mod patience;
mod price;
mod price_list;
mod progress;
mod provider;
mod recording;
mod request;
mod traced;
mod traits;
mod wire;

pub use catalog::{Catalog, Sources, Spec, from_env, from_spec};
pub use fallback::Fallback;
#[cfg(feature = "local")]
pub use local::{Loading, Local, LocalEmbedder};
pub use price::Price;
pub(crate) use progress::Listener;
pub use progress::Progress;
#[cfg(feature = "mcp")]
pub(crate) use provider::http_client;
pub use provider::{Embeddings, Provider, Remote, Token};
pub use recording::{Recorder, Replay};
pub use request::{Effort, Reply, Request, ToolChoice, ToolSpec};
pub(crate) use traced::call_traced;
pub use traits::{Embedder, Model};
#[cfg(fuzzing)]
pub use wire::fuzz;
pub use wire::{Format, Quirk};
