//! Asks a server that runs models itself what it knows about one, above all its context window.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Provider;
use super::transport::chunks;
use crate::model::wire::{self, Deadline, Failure};
use crate::util::lock;

/// A step waits for the answer, and can do without it.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A call to Ollama waits longer, since without the answer it overrides its Modelfile's window.
const TIMEOUT_BEFORE_CALL: Duration = Duration::from_secs(30);

/// A server that gave no answer may be starting, so it is asked again after this.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// The window that Ollama is asked for, unless its model's is smaller or someone has chosen one. Its
/// own default is mostly 4,096 tokens, and all of a window takes memory at once.
pub(super) const OLLAMA_WINDOW: u64 = 32_768;

/// The servers that can be asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Server {
    Ollama,
    LlamaCpp,
    Vllm,
}

/// What a server has said about a model.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Report {
    pub(super) window: Option<u64>,
    /// The server passes calls on to a hosted service.
    pub(super) is_remote: bool,
    pub(super) lacks_thinking: bool,
    pub(super) lacks_vision: bool,
}

/// Keeps a server's report on one model.
#[derive(Default)]
pub(super) struct Probe {
    last: Mutex<Option<Asked>>,
    /// Held while the server is asked, so that calls which start together ask once.
    asking: tokio::sync::Mutex<()>,
}

/// Why a server is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To know the window.
    Window,
    /// To fit a call to the model.
    Call,
}

/// What came of asking a server.
#[derive(Clone, Copy)]
struct Asked {
    report: Report,
    purpose: Purpose,
    ended: Instant,
    /// False if the server was down or too slow. A refusal is an answer.
    is_answered: bool,
}

impl Probe {
    pub(super) async fn ask(
        &self,
        provider: &Provider,
        server: Server,
        model: &str,
        purpose: Purpose,
    ) -> Report {
        let began = Instant::now();
        if let Some(report) = self.current_report(purpose, began) {
            return report;
        }
        let _asking = self.asking.lock().await;
        if let Some(report) = self.current_report(purpose, began) {
            return report;
        }
        let timeout = match purpose {
            Purpose::Window => TIMEOUT,
            Purpose::Call => TIMEOUT_BEFORE_CALL,
        };
        let (path, body) = match server {
            Server::Ollama => ("api/show", Some(json!({"model": model}))),
            Server::LlamaCpp => ("props", None),
            Server::Vllm => ("v1/models", None),
        };
        let answer = fetch(provider, path, body, timeout).await;
        let is_answered = !answer.as_ref().is_err_and(|failure| failure.retryable);
        let report = match (server, answer) {
            (_, Err(_)) => None,
            (Server::Ollama, Ok(shown)) => ollama_report(provider, model, &shown).await,
            (Server::LlamaCpp, Ok(properties)) => Some(llama_cpp_report(&properties)),
            (Server::Vllm, Ok(list)) => vllm_report(&list, model),
        };
        let report = report.unwrap_or_default();
        *lock(&self.last) = Some(Asked {
            report,
            purpose,
            ended: Instant::now(),
            is_answered,
        });
        report
    }

    pub(super) fn last_report(&self) -> Report {
        lock(&self.last).map_or_else(Report::default, |asked| asked.report)
    }

    /// The last report, if it will do for a caller that has wanted one since `began`.
    fn current_report(&self, purpose: Purpose, began: Instant) -> Option<Report> {
        let last = (*lock(&self.last))?;
        let is_current = if purpose == Purpose::Call && !last.is_answered {
            // Calls that have waited for one try share its outcome.
            last.purpose == Purpose::Call && last.ended > began
        } else {
            last.report.window.is_some() || last.ended.elapsed() < ASK_AGAIN_AFTER
        };
        is_current.then_some(last.report)
    }
}

/// In Ollama's own format the window is chosen here, once, since a change makes the server load the
/// model again. The other formats take none, and get the one that the model is loaded with.
async fn ollama_report(provider: &Provider, model: &str, shown: &Value) -> Option<Report> {
    shown.get("model_info").or(shown.get("capabilities"))?;
    let architecture = shown["model_info"]["general.architecture"].as_str();
    let field = format!("{}.context_length", architecture.unwrap_or_default());
    let trained = length(&shown["model_info"][field]);
    let is_remote = shown["remote_host"].is_string() || provider.endpoint.host() == "ollama.com";
    let window = match modelfile_window(shown) {
        _ if is_remote => trained,
        Some(window) => Some(window),
        None if !provider.sends_window() => loaded_window(provider, model).await,
        None if provider.ollama_window.is_some() => provider.ollama_window,
        None => loaded_window(provider, model)
            .await
            .max(Some(OLLAMA_WINDOW)),
    };
    let capabilities = shown["capabilities"].as_array();
    let lacks = |name: &str| capabilities.is_some_and(|list| !list.iter().any(|item| item == name));
    Some(Report {
        // Ollama lowers a window to the length that the model was trained for.
        window: window.map(|window| window.min(trained.unwrap_or(window))),
        is_remote,
        lacks_thinking: lacks("thinking"),
        lacks_vision: lacks("vision"),
    })
}

fn modelfile_window(shown: &Value) -> Option<u64> {
    let mut lines = shown["parameters"].as_str()?.lines();
    let value = lines.find_map(|line| line.strip_prefix("num_ctx "))?;
    // Go writes a million as `1e+06`.
    length(&value.trim().parse::<f64>().ok()?.into())
}

async fn loaded_window(provider: &Provider, model: &str) -> Option<u64> {
    let loaded = fetch(provider, "api/ps", None, TIMEOUT).await.ok()?;
    let untagged = |name: &str| name.trim_end_matches(":latest").to_lowercase();
    let mut models = loaded["models"].as_array()?.iter();
    let entry =
        models.find(|entry| entry["name"].as_str().map(untagged) == Some(untagged(model)))?;
    length(&entry["context_length"])
}

fn llama_cpp_report(properties: &Value) -> Report {
    Report {
        window: length(&properties["default_generation_settings"]["n_ctx"]),
        ..Report::default()
    }
}

fn vllm_report(list: &Value, model: &str) -> Option<Report> {
    let cards = list["data"].as_array()?;
    let card_of = |id: &str| cards.iter().find(|card| card["id"] == id);
    let card = card_of(model)?;
    // An adapter has the window of the model that it adapts.
    let of_parent = || length(&card_of(card["parent"].as_str()?)?["max_model_len"]);
    Some(Report {
        window: length(&card["max_model_len"]).or_else(of_parent),
        ..Report::default()
    })
}

fn length(value: &Value) -> Option<u64> {
    let tokens = value.as_f64()?;
    (1.0..1e9).contains(&tokens).then_some(tokens as u64)
}

/// The JSON at `path` from the server's root, which is posted `body` if there is one.
async fn fetch(
    provider: &Provider,
    path: &str,
    body: Option<Value>,
    timeout: Duration,
) -> Result<Value, Failure> {
    let endpoint = &provider.endpoint;
    let route = endpoint.route_from_root(path);
    let mut deadline = Deadline::after(timeout);
    let sent = match body {
        Some(body) => {
            let body = body.to_string().into();
            endpoint.post(&route, body, &mut deadline).await
        }
        None => endpoint.get(&route, &mut deadline).await,
    };
    let (response, _) = sent?;
    wire::read_json(chunks(response), provider.read_limits, deadline).await
}
