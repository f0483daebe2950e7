//! What greenroom says about itself, and answers when a server asks.

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};

use super::calls::{Asker, Calls};
use super::form::{self, Form};
use super::listing::Changes;
use super::server::QuestionHandler;

const NO_ASKER: &str = "nobody was asked, since the client cannot tell whose call this question is \
                        for: other conversations use the server too; try again later";

pub(super) struct Client {
    pub(super) on_question: Option<QuestionHandler>,
    pub(super) changes: Changes,
    pub(super) calls: Calls,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info.client_info = Implementation::new("greenroom", env!("CARGO_PKG_VERSION"));
        info.capabilities.elicitation = serde_json::from_value(json!({"form": {}})).ok();
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changes.note();
    }

    /// Only older servers ask this way, while a call is in flight.
    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let Some(form) = Form::of(request) else {
            return Ok(ElicitResult::new(ElicitationAction::Decline));
        };
        if let Some(handler) = &self.on_question {
            return Ok(ask_host(handler, form).await);
        }
        let Some(asker) = context.extensions.get::<Asker>() else {
            return Err(ErrorData::internal_error(NO_ASKER, None));
        };
        let answer = self.calls.ask(asker.clone(), form);
        let answer = context.ct.run_until_cancelled(answer).await.flatten();
        answer.unwrap_or_else(|| Ok(ElicitResult::new(ElicitationAction::Cancel)))
    }
}

/// Lets the host's own handler fill a form.
pub(super) async fn ask_host(handler: &QuestionHandler, form: Form) -> ElicitResult {
    match handler(form.message, form.schema.clone()).await {
        Some(values @ Value::Object(_)) => form::accepted(&form.schema, &values),
        _ => ElicitResult::new(ElicitationAction::Decline),
    }
}
