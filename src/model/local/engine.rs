//! The thread that holds the weights, and takes calls in turn.

use std::fs::File;
use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use candle_core::Device;
use candle_core::quantized::gguf_file::Content;
use candle_transformers::models::quantized_llama::ModelWeights;
use tokio::sync::{mpsc, oneshot};

use super::Fault;
use super::generate::{Generator, Sink};
use super::vocabulary::Vocabulary;
use crate::model::{Progress, Reply, Request};
use crate::util::{causes, panic_text};
use crate::{ModelError, ModelErrorKind};

/// The thread ends when this is dropped.
pub(super) struct Engine(mpsc::Sender<(Request, Caller)>);

/// Its caller has cancelled once nobody receives.
type Caller = mpsc::UnboundedSender<Output>;

pub(super) enum Output {
    Text(String),
    Done(Result<Reply, ModelError>),
}

impl Engine {
    pub(super) async fn start(file: PathBuf) -> Result<Self, Fault> {
        let ((calls, mut queue), (loaded, is_loaded)) =
            (mpsc::channel::<(Request, Caller)>(1), oneshot::channel());
        std::thread::Builder::new()
            .name("greenroom-model".into())
            .spawn(move || {
                let mut generator = match guarded(|| load(&file)) {
                    Ok(generator) => generator,
                    Err(fault) => {
                        return drop(
                            loaded.send(Err(format!("cannot read {}: {fault}", file.display()))),
                        );
                    }
                };
                loaded.send(Ok(())).ok();
                while let Some((request, mut caller)) = queue.blocking_recv() {
                    let reply =
                        guarded(|| generator.reply(&request, &mut caller)).map_err(|fault| {
                            match fault.downcast() {
                                Ok(error) => *error,
                                Err(fault) => failure(&causes(&*fault)),
                            }
                        });
                    caller.send(Output::Done(reply)).ok();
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

pub(super) fn load(file: &Path) -> Result<Generator, Fault> {
    let mut reader = BufReader::new(File::open(file)?);
    let content = Content::read(&mut reader)?;
    let vocabulary = Vocabulary::from_gguf(&content)?;
    Generator::new(
        ModelWeights::from_gguf(content, &mut reader, &Device::Cpu)?,
        vocabulary,
    )
}

/// Runs on candle's own pool, not on the host's. A damaged file can make candle panic.
fn guarded<T: Send>(work: impl FnOnce() -> Result<T, Fault> + Send) -> Result<T, Fault> {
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
