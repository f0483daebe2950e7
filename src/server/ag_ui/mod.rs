//! AG-UI 1.0. Its thread is ours, and its run is one of ours up to the next wait.
//!
//! Every request is answered from the start of its run, less what the client's messages show that it
//! has. So a request that resumes a run, repeats one or follows a crash needs no state in the server.

mod agents;
mod input;
mod interrupts;
mod messages;
mod session;
mod start;
mod translate;
mod wire;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use futures::{StreamExt, stream};
pub(super) use input::RunInput;
use serde_json::json;
use session::Session;
use wire::run_error;

use super::error::ApiError;
use super::extract::Body;
use super::{Caller, ServerState, sse};

pub(super) async fn run(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Body(input): Body<RunInput>,
) -> Result<Response, ApiError> {
    input.check()?;
    let user = input.property("user").map(Into::into);
    let reservation = server.reserve(&caller, &input.thread_id, user).await?;
    let first = stream::iter([json!({
        "type": "RUN_STARTED",
        "threadId": input.thread_id,
        "runId": input.run_id,
        "protocolVersion": "1.0",
    })]);
    match start::start(&server, &caller, reservation.user.as_deref(), &input).await {
        Ok(started) => {
            let session = Session::new(server, input, started);
            Ok(sse::stream_json(first.chain(session.into_stream())))
        }
        // Proxies and probes go by the status.
        Err(error) if error.status().is_server_error() || error.invites_retry() => Err(error),
        Err(error) => Ok(sse::stream_json(
            first.chain(stream::iter([run_error(&error)])),
        )),
    }
}
