//! The jobs of one actor. They are not recorded: after a restart they are derived from the records.

use std::collections::VecDeque;

use ahash::HashMap;

use super::calls::Attempt;
use super::io::Job;
use super::script::ScriptScope;
use crate::id::{CallId, InvocationId};

#[derive(Debug, Default)]
pub(super) struct Work {
    /// May hold ids whose jobs were removed, so that removing is cheap.
    queue: VecDeque<CallId>,
    jobs: HashMap<CallId, (Job, Phase)>,
    /// The slots of the jobs that run.
    running: usize,
    paused: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Queued,
    Running {
        /// Whether a command was sent to the subagent, which may pause before it reads it.
        forwarded: bool,
    },
    Paused,
}

impl Work {
    pub(super) fn enqueue(&mut self, job: Job) {
        self.queue.push_back(job.id.clone());
        self.jobs.insert(job.id.clone(), (job, Phase::Queued));
    }

    /// Starts the next queued job, if `concurrency` has room for it.
    pub(super) fn launch(&mut self, concurrency: usize) -> Option<Job> {
        loop {
            if let Some((job, phase @ Phase::Queued)) = self.jobs.get_mut(self.queue.front()?) {
                if self.running + slots(job) > concurrency {
                    return None;
                }
                *phase = Phase::Running { forwarded: false };
                self.running += slots(job);
                self.queue.pop_front();
                return Some(job.clone());
            }
            self.queue.pop_front();
        }
    }

    pub(super) fn remove(&mut self, id: &CallId) -> Option<(Job, Phase)> {
        let (job, phase) = self.jobs.remove(id)?;
        if matches!(phase, Phase::Running { .. }) {
            self.running -= slots(&job);
        }
        self.paused -= usize::from(phase == Phase::Paused);
        Some((job, phase))
    }

    /// Marks a job as paused. One that may have missed a command is queued again instead.
    pub(super) fn pause(&mut self, id: &CallId) {
        match self.remove(id) {
            Some((job, Phase::Running { forwarded: true })) => self.enqueue(Job {
                attempt: Attempt::Resumed,
                ..job
            }),
            Some((job, _)) => {
                self.paused += 1;
                self.jobs.insert(job.id.clone(), (job, Phase::Paused));
            }
            None => {}
        }
    }

    /// Finds the subagent above `call`, and returns it if it is running and must be sent a command.
    /// A paused one is queued again, and reads the command when it starts.
    pub(super) fn forward(&mut self, call: &InvocationId) -> Option<CallId> {
        let child = std::iter::successors(call.parent(), InvocationId::parent)
            .map(|ancestor| ancestor.as_call())
            .find(|ancestor| self.has(ancestor))?;
        match self.jobs.get_mut(&child)? {
            (job, Phase::Running { forwarded }) => {
                *forwarded = true;
                return Some(job.id.clone());
            }
            (_, Phase::Paused) => {
                let (job, _) = self.remove(&child)?;
                self.enqueue(Job {
                    attempt: Attempt::Resumed,
                    ..job
                });
            }
            (_, Phase::Queued) => {}
        }
        None
    }

    pub(super) fn has(&self, id: &CallId) -> bool {
        self.jobs.contains_key(id)
    }

    pub(super) fn script_scope(&self, id: &CallId) -> Option<&ScriptScope> {
        self.jobs.get(id)?.0.scope.as_deref()
    }

    pub(super) fn is_running(&self, id: &CallId) -> bool {
        matches!(self.jobs.get(id), Some((_, Phase::Running { .. })))
    }

    pub(super) fn ids(&self) -> Vec<CallId> {
        let mut ids: Vec<_> = self.jobs.keys().cloned().collect();
        ids.sort_unstable();
        ids
    }

    pub(super) fn paused(&self) -> usize {
        self.paused
    }

    /// Whether no job is queued or running.
    pub(super) fn all_paused(&self) -> bool {
        self.paused == self.jobs.len()
    }
}

/// How much of its agent's concurrency a job takes.
fn slots(job: &Job) -> usize {
    job.scope.as_ref().map_or(1, |scope| scope.slots)
}
