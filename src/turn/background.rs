//! Background tasks, and the inbox messages that an agent reads between steps.

use std::sync::Arc;

use super::inbox::InboxMessage;
use super::io::{Effect, TaskCommand};
use super::machine::Machine;
use super::record::{CallResult, Expense, Record};
use super::rules::Rules;
use crate::id::{CallId, InboxId, InvocationId, TaskId};
use crate::util::{excerpt, list};
use crate::{Message, Source, State};

/// A background task whose result has not been read, with all that it takes to start it again.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TaskSpec {
    pub(crate) id: TaskId,
    /// The call that started the task.
    pub(crate) call: CallId,
    /// The name of the agent that made `call`.
    pub(crate) starter: Arc<str>,
    /// The invocation that made `call`.
    pub(crate) invocation: InvocationId,
    pub(crate) tool: String,
    pub(crate) text: String,
    pub(crate) state: State,
}

impl TaskSpec {
    /// Its place in the run, if `agent` works on it.
    pub(crate) fn source(&self, agent: &str) -> Source {
        let starter = Source::owner(&self.starter, self.invocation.to_string());
        starter.task(agent, self.call.as_str(), self.id.as_str())
    }
}

impl Machine {
    /// Keeps a message for the next model call, unless this or an earlier agent has read it.
    pub(crate) fn receive(&mut self, id: &InboxId, message: &InboxMessage) {
        if !self.unread.contains_key(id) && !self.conversation.has_read(id) {
            self.unread.insert(id.clone(), message.clone());
        }
    }

    /// Whether an unread message must be read before the turn ends. A task's result can wait.
    pub(super) fn has_urgent_message(&self) -> bool {
        self.unread.values().any(|message| !message.is_result)
    }

    pub(super) fn read_messages(&mut self) {
        for expense in self.deliver_messages() {
            self.record(Record::Consulted(expense));
        }
    }

    /// Adds the unread messages to the conversation, and gives their expenses to be recorded.
    pub(super) fn deliver_messages(&mut self) -> Vec<Expense> {
        let mut expenses = Vec::new();
        for (item, unread) in std::mem::take(&mut self.unread) {
            expenses.extend(unread.expenses);
            self.record(Record::Delivered {
                item,
                message: Message::asking(unread.from, unread.text, unread.attachments),
                updates: unread.updates,
            });
        }
        self.out.message_expenses.extend_from_slice(&expenses);
        expenses
    }

    /// Serves a call of a tool that starts a background task.
    pub(super) fn start_task(&mut self, rules: &dyn Rules, call: &CallId, tool: &str, text: &str) {
        let limit = rules.settings().tasks;
        let result = if self.conversation.tasks.len() < limit {
            let label = self.add_task(call, tool, text).label();
            CallResult::ok(format!(
                "Started {label}. Its result will come as a message."
            ))
        } else {
            CallResult::error(format!(
                "Not run: a thread may have at most {limit} tasks at once."
            ))
        };
        self.finish_job(rules, call, result);
    }

    fn add_task(&mut self, call: &CallId, tool: &str, text: &str) -> TaskId {
        let run = self.conversation.turn.id.run();
        let task = run.task(self.conversation.tasks_started + 1);
        self.record(Record::TaskStarted {
            task: task.clone(),
            call: call.clone(),
            tool: tool.into(),
            text: text.into(),
        });
        if let Some(spec) = self.conversation.tasks.get(&task) {
            self.out.effects.push(Effect::Start(Box::new(spec.clone())));
        }
        task
    }

    /// Passes a call about the task with this `label` to the thread, if there is such a task.
    pub(super) fn manage_task(
        &mut self,
        rules: &dyn Rules,
        call: &CallId,
        label: &str,
        command: &TaskCommand,
    ) {
        if let Some(task) = self
            .conversation
            .tasks
            .keys()
            .find(|id| id.label() == label)
        {
            self.out.effects.push(Effect::Manage {
                call: call.clone(),
                task: task.clone(),
                command: command.clone(),
            });
        } else {
            self.finish_job(rules, call, self.no_such_task(label, command));
        }
    }

    fn no_such_task(&self, label: &str, command: &TaskCommand) -> CallResult {
        let started = 1..=self.conversation.tasks_started;
        if TaskId::number_in_label(label).is_some_and(|number| started.contains(&number)) {
            let text = format!("{label} has ended, and its result was delivered.");
            return match command {
                TaskCommand::Message(..) => CallResult::error(text),
                TaskCommand::Check | TaskCommand::Wait | TaskCommand::Cancel => {
                    CallResult::ok(text)
                }
            };
        }
        let labels: Vec<_> = self.conversation.tasks.keys().map(TaskId::label).collect();
        CallResult::error(format!(
            "There is no task `{}`. Open tasks: {}.",
            excerpt(label, 64),
            list(labels.iter().map(String::as_str))
        ))
    }
}
