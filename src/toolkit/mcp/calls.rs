//! The calls in flight in one session, and which of them a server's message is for.
//!
//! It sees each message as it passes the transport. rmcp would hand each to a task of its own, and
//! so lose their order.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, GetMeta, ProgressNotificationParam, ProgressToken,
    ServerJsonRpcMessage, ServerNotification,
};
use tokio::sync::watch;

use crate::util::lock;

/// The key in a call's `_meta` for its number. It is taken out before the call is sent.
pub(super) const NUMBER: &str = "greenroom/number";

#[derive(Clone, Default)]
pub(super) struct Calls(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_number: u64,
    calls: HashMap<u64, Entry>,
    by_token: HashMap<ProgressToken, u64>,
}

struct Entry {
    /// The token of its latest request.
    token: Option<ProgressToken>,
    progress: watch::Sender<Option<ProgressNotificationParam>>,
}

/// Receives what the server sends for one call, until it is dropped.
pub(super) struct Inbox {
    calls: Calls,
    pub(super) number: u64,
    /// Only the latest is kept.
    pub(super) progress: watch::Receiver<Option<ProgressNotificationParam>>,
}

impl Calls {
    pub(super) fn register(&self) -> Inbox {
        let (sender, progress) = watch::channel(None);
        let mut state = lock(&self.0);
        state.last_number += 1;
        let number = state.last_number;
        let entry = Entry {
            token: None,
            progress: sender,
        };
        state.calls.insert(number, entry);
        Inbox {
            calls: self.clone(),
            number,
            progress,
        }
    }

    /// Notes the token that rmcp has given to a call.
    pub(super) fn on_send(&self, message: &mut ClientJsonRpcMessage) {
        let ClientJsonRpcMessage::Request(message) = message else {
            return;
        };
        let token = message.request.get_meta().get_progress_token();
        let ClientRequest::CallToolRequest(request) = &mut message.request else {
            return;
        };
        let meta = request.params.meta.as_mut();
        let Some(number) = meta.and_then(|meta| meta.remove(NUMBER)?.as_u64()) else {
            return;
        };
        let state = &mut *lock(&self.0);
        if let Some(entry) = state.calls.get_mut(&number)
            && let Some(token) = token
        {
            if let Some(earlier) = entry.token.replace(token.clone()) {
                state.by_token.remove(&earlier);
            }
            state.by_token.insert(token, number);
        }
    }

    /// Delivers a message that is for a call. Gives back any other.
    pub(super) fn on_receive(&self, message: ServerJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
        if let ServerJsonRpcMessage::Notification(message) = &message
            && let ServerNotification::ProgressNotification(progress) = &message.notification
        {
            let state = lock(&self.0);
            let number = state.by_token.get(&progress.params.progress_token)?;
            let entry = state.calls.get(number)?;
            entry.progress.send_replace(Some(progress.params.clone()));
            return None;
        }
        Some(message)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let mut state = lock(&self.calls.0);
        let entry = state.calls.remove(&self.number);
        if let Some(token) = entry.and_then(|entry| entry.token) {
            state.by_token.remove(&token);
        }
    }
}
