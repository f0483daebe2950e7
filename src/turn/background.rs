//! What outlives a step or comes from outside it: background tasks, and the mail that an agent
//! reads between steps.

use std::sync::Arc;

use super::io::{Effect, Job, JobKind, TaskCommand};
use super::letter::InboxMessage;
use super::machine::Machine;
use super::record::{CallResult, Record, RunParams};
use super::rules::Rules;
use crate::id::{CallId, InboxId, InvocationId, TaskId};
use crate::util::{excerpt, list};
use crate::{Block, Message, Role, State};

/// A background task whose result has not been read, with all that it takes to start it again.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TaskSpec {
    pub(crate) id: TaskId,
    /// The call that started it, and the agent and invocation that made that call.
    pub(crate) call: CallId,
    pub(crate) starter: Arc<str>,
    pub(crate) invocation: InvocationId,
    pub(crate) tool: String,
    pub(crate) text: String,
    pub(crate) state: State,
    pub(crate) origin: RunParams,
    /// Whether the run that began it was cancelled, which it must not outlive.
    pub(crate) cancelled: bool,
}

impl Machine {
    /// Keeps mail for the next model call. Mail that was read before, by whomever, is ignored.
    pub(crate) fn receive(&mut self, id: &InboxId, mail: &InboxMessage) {
        if !self.mail.contains_key(id) && !self.conversation.has_read(id) {
            self.mail.insert(id.clone(), mail.clone());
        }
    }

    /// Whether someone has said something that an answer must not ignore. A task's result can wait.
    pub(super) fn has_urgent_mail(&self) -> bool {
        self.mail.values().any(|mail| !mail.is_result)
    }

    pub(super) fn read_mail(&mut self) {
        for (
            letter,
            InboxMessage {
                from,
                text,
                updates,
                ..
            },
        ) in std::mem::take(&mut self.mail)
        {
            let message = Message::new(Role::User, from, vec![Block::Text(text)]);
            self.record(Record::Delivered {
                letter,
                message,
                updates,
            });
            self.out.commit = true;
        }
    }

    /// Serves a call that concerns tasks, or gives any other job back.
    pub(super) fn serve_task_call(&mut self, rules: &dyn Rules, job: Job) -> Option<Job> {
        let result = match &*job.kind {
            JobKind::Start { tool, task, .. } => self.start_task(rules, &job.id, tool, task),
            JobKind::Manage { task, order } => {
                match self
                    .conversation
                    .tasks
                    .keys()
                    .find(|id| id.label() == *task)
                {
                    Some(task) => {
                        self.out.effects.push(Effect::Manage {
                            call: job.id,
                            task: task.clone(),
                            order: order.clone(),
                        });
                        return None;
                    }
                    None => self.no_such_task(task, order),
                }
            }
            _ => return Some(job),
        };
        self.job_ended(rules, &job.id, result, false);
        None
    }

    fn start_task(
        &mut self,
        rules: &dyn Rules,
        call: &CallId,
        tool: &str,
        text: &str,
    ) -> CallResult {
        let limit = rules.settings().tasks;
        if self.conversation.tasks.len() >= limit {
            return CallResult::error(format!(
                "Not run: a thread may have at most {limit} tasks at once."
            ));
        }
        let task = self
            .conversation
            .turn
            .id
            .run()
            .task(self.conversation.tasks_started + 1);
        self.record(Record::TaskStarted {
            task: task.clone(),
            call: call.clone(),
            tool: tool.into(),
            text: text.into(),
        });
        self.out.effects.extend(
            self.conversation
                .tasks
                .get(&task)
                .cloned()
                .map(Box::new)
                .map(Effect::Start),
        );
        CallResult::ok(format!(
            "Started {}. Its result will come as a message.",
            task.label()
        ))
    }

    fn no_such_task(&self, task: &str, order: &TaskCommand) -> CallResult {
        let number = TaskId::number_in_label(task);
        if number.is_some_and(|number| (1..=self.conversation.tasks_started).contains(&number)) {
            let text = format!("{task} has ended, and its result was delivered.");
            return CallResult {
                is_error: matches!(order, TaskCommand::Message(..)),
                ..CallResult::ok(text)
            };
        }
        let labels: Vec<_> = self.conversation.tasks.keys().map(TaskId::label).collect();
        CallResult::error(format!(
            "There is no task `{}`. Open tasks: {}.",
            excerpt(task, 64),
            list(labels.iter().map(String::as_str))
        ))
    }
}
