//! The thread that holds the weights, and takes calls in turn.

use std::fs::File;
use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use candle_core::Device;
use candle_core::quantized::gguf_file::Content;
use candle_transformers::models::quantized_llama::ModelWeights;
use tokio::sync::{mpsc, oneshot};

use super::BoxError;
use super::generate::{Generator, Sink};
use super::vocabulary::Vocabulary;
use crate::model::progress::Progress;
use crate::model::request::{Reply, Request};
use crate::util::{causes, panic_text};
use crate::{ModelError, ModelErrorKind};

/// The handle of the model's thread, which ends when this is dropped.
pub(super) struct Engine(mpsc::Sender<(Request, Caller)>);

/// Where a call's output goes. The call is cancelled when the receiver is dropped.
type Caller = mpsc::UnboundedSender<Output>;

pub(super) enum Output {
    Text(String),
    Done(Result<Reply, ModelError>),
}

impl Engine {
    pub(super) async fn start(file: PathBuf) -> Result<Self, BoxError> {
        let (calls, queue) = mpsc::channel(1);
        let (loaded, is_loaded) = oneshot::channel();
        let thread = std::thread::Builder::new().name("greenroom-model".into());
        thread.spawn(move || match guarded(|| load(&file)) {
            Ok(generator) => {
                loaded.send(Ok(())).ok();
                serve(generator, queue);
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
        loop {
            match outputs
                .recv()
                .await
                .ok_or_else(|| failure("its thread has stopped"))?
            {
                Output::Text(text) => progress.text(&text),
                Output::Done(reply) => return reply,
            }
        }
    }
}

fn serve(mut generator: Generator, mut queue: mpsc::Receiver<(Request, Caller)>) {
    while let Some((request, mut caller)) = queue.blocking_recv() {
        let reply = guarded(|| generator.reply(&request, &mut caller));
        let reply = reply.map_err(|error| match error.downcast::<ModelError>() {
            Ok(error) => *error,
            Err(other) => failure(&causes(&*other)),
        });
        caller.send(Output::Done(reply)).ok();
    }
}

pub(super) fn load(file: &Path) -> Result<Generator, BoxError> {
    let mut reader = BufReader::new(File::open(file)?);
    let content = Content::read(&mut reader)?;
    let vocabulary = Vocabulary::from_gguf(&content)?;
    Generator::new(
        ModelWeights::from_gguf(content, &mut reader, &Device::Cpu)?,
        vocabulary,
    )
}

/// Runs `work` on candle's own thread pool, and catches the panic that a damaged file can cause.
fn guarded<T: Send>(work: impl FnOnce() -> Result<T, BoxError> + Send) -> Result<T, BoxError> {
    let work = AssertUnwindSafe(|| candle_core::utils::with_threadpool(work));
    catch_unwind(work).unwrap_or_else(|panic| Err(panic_text(panic).into()))
}

fn failure(cause: &str) -> ModelError {
    ModelError::new(
        ModelErrorKind::Unavailable,
        format!("the embedded model failed: {cause}"),
    )
}

impl Sink for Caller {
    fn text(&mut self, text: &str) {
        self.send(Output::Text(text.into())).ok();
    }

    fn is_cancelled(&self) -> bool {
        self.is_closed()
    }
}
