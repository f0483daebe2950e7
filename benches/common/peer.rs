//! The command line, timing and answer check shared by the Rust peers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::process::{cpu_seconds, megabytes};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const MODEL: &str = "mock-model";
pub const API_KEY: &str = "unused";
pub const TASK: &str = "Review the proposal.";
pub const COORDINATOR_PROMPT: &str = "Ask every expert, then sum up their replies.";
pub const EXPERT_PROMPT: &str = "You are an expert. Answer the question.";
pub const TOOL_DESCRIPTION: &str = "Ask this expert a question.";
/// The tool that a conversation has besides the experts.
pub const DOCUMENT_TOOL: &str = "read_document";
pub const DOCUMENT_DESCRIPTION: &str = "Read the proposal.";
pub const DOCUMENT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Args {
    /// Base URL, including `/v1`.
    pub url: String,
    pub experts: usize,
    pub runs: usize,
    pub concurrency: usize,
    /// With more than one, a run is a conversation, and each of its turns also reads a document.
    pub turns: usize,
    /// Whether every model call is streamed, and its text read as it comes.
    pub stream: bool,
    /// Where a peer that can keep its runs does so.
    pub store: Option<String>,
    /// Whether a peer that can export its traces does so.
    pub trace: bool,
}

impl Args {
    pub fn parse() -> Result<Self> {
        const USAGE: &str = "usage: --url U [--experts N] [--runs R] [--concurrency C] [--turns T] \
                             [--stream true] [--store FILE] [--trace true]";
        let mut parsed = Args {
            experts: 3,
            runs: 100,
            concurrency: 1,
            turns: 1,
            ..Args::default()
        };
        let mut args = std::env::args().skip(1);
        while let Some(flag) = args.next() {
            match (flag.as_str(), args.next()) {
                ("--url", Some(v)) => parsed.url = v,
                ("--experts", Some(v)) => parsed.experts = v.parse()?,
                ("--runs", Some(v)) => parsed.runs = v.parse()?,
                ("--concurrency", Some(v)) => parsed.concurrency = v.parse()?,
                ("--turns", Some(v)) => parsed.turns = v.parse()?,
                ("--trace", Some(v)) => parsed.trace = v.parse()?,
                ("--stream", Some(v)) => parsed.stream = v.parse()?,
                ("--store", Some(v)) => parsed.store = Some(v),
                _ => return Err(USAGE.into()),
            }
        }
        if parsed.url.is_empty() {
            Err(USAGE.into())
        } else {
            Ok(parsed)
        }
    }

    pub fn tool_names(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.experts).map(|i| format!("ask_expert_{i}"))
    }
}

/// What the document tool returns: prose, with a line break and quotes for JSON to escape.
pub fn document() -> String {
    let line = "The proposal asks for \"two more nodes\", and says that they pay for themselves.\n";
    line.chars().cycle().take(DOCUMENT_BYTES).collect()
}

/// The argument schema of the document tool.
pub fn empty_schema() -> serde_json::Value {
    serde_json::json!({"type": "object", "properties": {}})
}

/// The argument schema of an `ask_` tool, for peers that do not make their own.
pub fn question_schema() -> serde_json::Value {
    serde_json::json!({
        "type": "object",
        "properties": {"question": {"type": "string"}},
        "required": ["question"],
    })
}

/// Does one warm-up run and then the timed runs, checks each answer and prints the JSON line.
pub async fn measure<F, Fut>(peer: &str, version: &str, args: &Args, run: F) -> Result<()>
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<String>> + Send,
{
    let Args { experts, turns, .. } = args;
    let expected = match turns {
        1 => format!("Saw {experts} tool results, {experts} from experts."),
        _ => format!(
            "Saw {} tool results, {experts} from experts. {turns} documents so far.",
            experts + 1
        ),
    };
    let shared = Arc::new((run, expected));
    let batch = async |runs: usize| -> Result<Vec<f64>> {
        let started = Arc::new(AtomicUsize::new(0));
        let mut workers = tokio::task::JoinSet::<Result<Vec<f64>>>::new();
        for _ in 0..args.concurrency.min(runs) {
            let (shared, started) = (shared.clone(), started.clone());
            workers.spawn(async move {
                let (run, expected) = &*shared;
                let mut millis = Vec::new();
                while started.fetch_add(1, Relaxed) < runs {
                    let start = Instant::now();
                    let answer = run().await?;
                    millis.push(start.elapsed().as_secs_f64() * 1e3);
                    if answer != *expected {
                        return Err(format!("wrong answer: {answer:?}").into());
                    }
                }
                Ok(millis)
            });
        }
        let mut millis = Vec::new();
        while let Some(worker) = workers.join_next().await {
            millis.extend(worker??);
        }
        Ok(millis)
    };

    batch(1).await?;
    let (wall, cpu) = (Instant::now(), cpu_seconds());
    let mut millis = batch(args.runs).await?;
    let (wall_s, cpu_s) = (wall.elapsed().as_secs_f64(), cpu_seconds() - cpu);

    millis.sort_by(f64::total_cmp);
    let percentile = |p: usize| millis.get(millis.len() * p / 100);
    let report = serde_json::json!({
        "peer": peer, "version": version, "runs": millis.len(), "wall_s": wall_s, "cpu_s": cpu_s,
        "p50_ms": percentile(50), "p99_ms": percentile(99), "peak_rss_mb": megabytes("VmHWM")?,
    });
    println!("{report}");
    Ok(())
}
