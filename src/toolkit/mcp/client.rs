//! What greenroom says about itself, and answers when a server asks.

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};

use super::listing::Changes;
use super::server::QuestionHandler;

pub(super) struct Client {
    pub(super) on_question: Option<QuestionHandler>,
    pub(super) changes: Changes,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info.client_info = Implementation::new("greenroom", env!("CARGO_PKG_VERSION"));
        info.capabilities.elicitation = self
            .on_question
            .as_ref()
            .and_then(|_| serde_json::from_value(json!({"form": {}})).ok());
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changes.note();
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let declined = Ok(ElicitResult::new(ElicitationAction::Decline));
        let (
            Some(answer),
            ElicitRequestParams::FormElicitationParams {
                message,
                requested_schema,
                ..
            },
        ) = (&self.on_question, request)
        else {
            return declined;
        };
        let form = json!(requested_schema);
        let Some(Value::Object(mut filled)) = answer(message, form.clone()).await else {
            return declined;
        };
        for (name, field) in form["properties"].as_object().into_iter().flatten() {
            if let Some(default) = field.get("default") {
                filled.entry(name).or_insert_with(|| default.clone());
            }
        }
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(filled.into()))
    }
}
