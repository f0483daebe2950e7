//! Shows the embedded model being fetched, converted and read.

use std::sync::Mutex;
use std::time::Duration;

use greenroom::model::{Catalog, Embedder, Loading};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::exit::Failure;
use super::terminal::{note, notice};

/// Without a terminal, a download gets a line for each this many bytes.
const BYTES_PER_LINE: u64 = 256 << 20;

pub(super) async fn load(catalog: &Catalog) -> Result<(), Failure> {
    for model in catalog.embedded() {
        if cfg!(debug_assertions) {
            notice(
                "This is a debug build, in which the embedded model is very slow. Build with \
                 --release.",
            );
        }
        model.load(progress()).await.map_err(Failure::failed)?;
    }
    if let Some(embedder) = catalog.embedded_embedder() {
        note(&format!("embeddings: local:{}", embedder.name()));
        if let Err(error) = embedder.fetch(progress()).await {
            notice(&format!(
                "Notes will be found by keywords alone, since {error}"
            ));
        }
    }
    Ok(())
}

/// What the progress bar showed last.
#[derive(Default)]
struct Shown {
    stage: &'static str,
    line: String,
}

fn progress() -> impl Fn(Loading) + Send + Sync {
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    let shown = Mutex::new(Shown::default());
    move |loading| {
        let (stage, template, done, total) = match loading {
            Loading::Downloading { done, total, .. } => (
                "downloading the model",
                "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
                done,
                total,
            ),
            Loading::Quantizing { done, total, .. } => (
                "quantizing it, once",
                "{msg} {wide_bar} {pos}/{len}",
                done,
                total,
            ),
            Loading::Waiting => (
                "waiting for another process to fetch the model",
                "{spinner} {msg}",
                0,
                0,
            ),
            _ => ("loading the model", "{spinner} {msg}", 0, 0),
        };
        let line = match done / BYTES_PER_LINE * BYTES_PER_LINE {
            0 => stage.to_owned(),
            done => format!("{stage}: {} of {}", HumanBytes(done), HumanBytes(total)),
        };
        let Ok(mut shown) = shown.lock() else { return };
        if shown.stage != stage {
            bar.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar()),
            );
            bar.set_message(stage);
        }
        if bar.is_hidden() && shown.line != line {
            note(&line);
        }
        bar.set_length(total);
        bar.set_position(done);
        *shown = Shown { stage, line };
    }
}
