//! The thread that holds the weights, and the handle through which calls reach it.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::Content;
use tokio::sync::{mpsc, oneshot};

use super::BoxError;
use super::batch::{Batch, Caller, Output, guarded};
use super::llama::Llama;
use super::vocabulary::Vocabulary;
use crate::model::progress::Progress;
use crate::model::request::{Reply, Request};
use crate::util::causes;
use crate::{ModelError, ModelErrorKind};

/// The handle of the model's thread, which ends when this is dropped.
pub(super) struct Engine(mpsc::Sender<(Request, Caller)>);

impl Engine {
    pub(super) async fn start(file: PathBuf) -> Result<Self, BoxError> {
        let (calls, queue) = mpsc::channel(8);
        let (loaded, is_loaded) = oneshot::channel();
        let thread = std::thread::Builder::new().name("greenroom-model".into());
        thread.spawn(move || match guarded(|| load(&file)) {
            Ok(batch) => {
                loaded.send(Ok(())).ok();
                serve(batch, queue);
            }
            Err(error) => {
                let message = format!("cannot read {}: {error}", file.display());
                loaded.send(Err(message)).ok();
            }
        })?;
        is_loaded.await??;
        Ok(Self(calls))
    }

    pub(super) async fn reply(
        &self,
        request: &Request,
        progress: &Progress,
    ) -> Result<Reply, ModelError> {
        let (caller, mut outputs) = mpsc::unbounded_channel();
        self.0.send((request.clone(), caller)).await.ok();
        while let Some(output) = outputs.recv().await {
            match output {
                Output::Text(text) => progress.text(&text),
                Output::Done(reply) => return reply.map_err(model_error),
            }
        }
        Err(model_error("its thread has stopped".into()))
    }
}

fn serve(mut batch: Batch, mut queue: mpsc::Receiver<(Request, Caller)>) {
    while let Some((request, caller)) = queue.blocking_recv() {
        batch.add(request, caller);
        while !batch.is_idle() {
            while !batch.is_full()
                && let Ok((request, caller)) = queue.try_recv()
            {
                batch.add(request, caller);
            }
            batch.step();
        }
    }
}

pub(super) fn load(file: &Path) -> Result<Batch, BoxError> {
    let content = Content::read(&mut BufReader::new(File::open(file)?))?;
    let (vocabulary, model) = rayon::join(
        || Vocabulary::from_gguf(&content),
        || Llama::from_gguf(&content, file),
    );
    let vocabulary = vocabulary?;
    Ok(Batch::new(model?, vocabulary))
}

fn model_error(error: BoxError) -> ModelError {
    match error.downcast::<ModelError>() {
        Ok(error) => *error,
        Err(other) => ModelError::new(
            ModelErrorKind::Unavailable,
            format!("the embedded model failed: {}", causes(&*other)),
        ),
    }
}
