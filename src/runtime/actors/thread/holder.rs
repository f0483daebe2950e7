//! A thread while this node holds it: performs the effects that write or put agents to work.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use ractor::ActorRef;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::claim::{ClaimGuard, ClaimKind, ReleaseMode};
use super::context::ThreadContext;
use super::owner::Owner;
use super::permit::WorkPermit;
use super::publisher::Publisher;
use super::requests::Requests;
use super::runs::LiveRuns;
use super::tasks::TaskAgents;
use crate::id::{InboxId, RunId};
use crate::journal::{Commit, Encoding, Journal, inbox, replay, retry_store};
use crate::runtime::actors::agent::AgentState;
use crate::runtime::protocol::{ClaimMessage, ThreadMessage};
use crate::runtime::request::Request;
use crate::runtime::run_context::ClaimContext;
use crate::runtime::supervise::ChildExit;
use crate::store::Letter;
use crate::thread::{HolderEffect, Input, Rules, ThreadView};
use crate::turn::{self, Attempt, Conversation, Ending, InboxItem, Record, TaskSpec};
use crate::{Error, StoreError};

pub(super) struct Holder {
    /// First, so that the agents can stage nothing once this is being dropped.
    _alive: DropGuard,
    thread: Arc<ThreadContext>,
    pub(super) claim: Arc<ClaimContext>,
    pub(super) owner: Owner,
    tasks: TaskAgents,
    pub(super) runs: LiveRuns,
    pub(super) permit: WorkPermit,
    publisher: Arc<Publisher>,
    /// The items that have been read from the stored inbox.
    seen: HashSet<Arc<str>>,
    /// What the scheduler has yet to be told.
    pub(super) inputs: VecDeque<Input>,
    guard: ClaimGuard,
}

/// A thread as it was when a claim on it ended. It is still right if no other claim has followed.
pub(super) struct Cache {
    epoch: u64,
    conversation: Box<Conversation>,
    view: ThreadView,
}

impl Holder {
    /// Claims the thread, and catches up with what other holders did.
    pub(super) async fn claim(
        thread: &Arc<ThreadContext>,
        actor: &ActorRef<ThreadMessage>,
        kind: ClaimKind,
        cache: Option<Box<Cache>>,
    ) -> Result<Box<Self>, Error> {
        let (mut guard, claim) = ClaimGuard::acquire(thread, kind).await?;
        let (conversation, mut view) = match (claim.previous, cache) {
            (None, _) => Default::default(),
            (Some(epoch), Some(cache)) if cache.epoch == epoch => (cache.conversation, cache.view),
            (Some(_), _) => {
                let (conversation, view) = replay::thread(thread.store(), &thread.id).await?;
                (Box::new(conversation), view)
            }
        };
        view.clear_inbox();
        let runtime = &thread.runtime;
        let publisher = Publisher::new(thread.clone(), actor.clone(), claim.epoch);
        let encoding = match kind {
            ClaimKind::New if thread.store().keeps_values() => Encoding::Lazy,
            ClaimKind::New | ClaimKind::Any => Encoding::Eager,
        };
        let journal = Journal::new(
            runtime.store.clone(),
            thread.id.clone(),
            claim.epoch,
            encoding,
            view,
            runtime.spawner.clone(),
            publisher.clone(),
        );
        guard.protect(journal.clone());
        let context = Arc::new(ClaimContext {
            runtime: runtime.clone(),
            thread: thread.id.clone(),
            epoch: claim.epoch,
            actor: actor.clone(),
            journal,
            topic: thread.topic.clone(),
            alive: CancellationToken::new(),
        });
        let mut holder = Box::new(Self {
            _alive: context.alive.clone().drop_guard(),
            thread: thread.clone(),
            inputs: VecDeque::new(),
            tasks: TaskAgents::new(context.clone()),
            runs: LiveRuns::new(context.clone()),
            permit: WorkPermit::new(context.clone()),
            owner: Owner::new(context.clone(), conversation),
            claim: context,
            publisher,
            seen: HashSet::new(),
            guard,
        });
        let tasks = holder.owner.tasks();
        holder.inputs.push_back(Input::Claimed(tasks));
        holder.receive(claim.inbox).await?;
        Ok(holder)
    }

    /// Reads what other nodes have put into the inbox since the claim.
    pub(super) async fn collect(&mut self) -> Result<(), StoreError> {
        let Some(cluster) = self.thread.store().cluster() else {
            return Ok(());
        };
        let letters = retry_store(|| cluster.collect(&self.thread.id, self.claim.epoch)).await?;
        let received = self.receive(letters).await?;
        self.inputs
            .extend(received.into_iter().map(Input::Received));
        Ok(())
    }

    async fn receive(&mut self, mut letters: Vec<Letter>) -> Result<Vec<InboxId>, StoreError> {
        letters.retain(|letter| self.seen.insert(letter.id.clone()));
        let mut received = Vec::new();
        for (id, item) in inbox::decode(&self.thread.id, letters)? {
            // Another node may have sent it again under its key, long after it left the inbox.
            let key = RunId::new(id.clone());
            if matches!(item, InboxItem::Ask(_) | InboxItem::Signal(_))
                && self.thread.is_clustered()
                && let Some(record) =
                    replay::departure(self.thread.store(), &self.thread.id, &key).await?
            {
                self.claim.journal.view().note_departure(&record);
            }
            self.claim.journal.view().receive(id.clone(), item);
            received.push(id);
        }
        Ok(received)
    }

    pub(super) async fn perform(
        &mut self,
        effect: HolderEffect,
        requests: &Requests,
    ) -> Result<(), Error> {
        match effect {
            HolderEffect::Discard(discarded) => {
                self.claim
                    .journal
                    .commit(Commit {
                        discarded,
                        ..Commit::default()
                    })
                    .await?;
            }
            HolderEffect::Merge { turn, into } => Box::pin(self.merge(turn, into)).await?,
            HolderEffect::Record(record) => {
                if record == Record::Parked {
                    let thread = &*self.thread.id;
                    tracing::warn!(parent: None, thread, "work that kept crashing is parked until it is resumed by name");
                }
                self.owner.record(record).await?;
            }
            HolderEffect::Admit { solo_tries } => {
                if self.permit.request(requests, solo_tries) {
                    self.inputs.push_back(Input::Admitted);
                }
            }
            HolderEffect::Activate { run, turn } => {
                self.activate(run, turn.map(|turn| *turn), requests)
            }
            HolderEffect::StartOwner => self.owner.start().await?,
            HolderEffect::HaltOwner(ending) => self.inputs.extend(self.owner.halt(ending).await?),
            HolderEffect::Close(ending) => Box::pin(self.owner.close(ending)).await?,
            HolderEffect::Deactivate => {
                if let Some((run, outcome)) = self.owner.deactivate() {
                    requests.log_if_unheard(run.id(), &outcome);
                    self.runs.set_outcome(run.id(), outcome);
                }
            }
            HolderEffect::Charge(None, expenses) => self.owner.charge(expenses),
            HolderEffect::Charge(Some(task), expenses) => {
                self.runs.resume(task.run()).charge_unreserved(&expenses);
                for expense in expenses {
                    self.tasks.send(&task, turn::Input::Consulted(expense));
                }
            }
            HolderEffect::Forward { target, command } => match target.task() {
                Some(task) => self
                    .tasks
                    .send(&task, turn::Input::Command(target, command)),
                None => self.owner.send(turn::Input::Command(target, command)),
            },
            HolderEffect::StartTask(task, attempt) => {
                self.start_task(&task, attempt, requests).await?
            }
            HolderEffect::StopTask(task, ending) => self.tasks.stop(&task, ending).await?,
            HolderEffect::PostResult(task) => Box::pin(self.tasks.post_result(&task)).await?,
            HolderEffect::AnswerCall(call, result) => self.tasks.answer(&call, result),
        }
        Ok(())
    }

    async fn merge(&self, turn: RunId, into: RunId) -> Result<(), StoreError> {
        let owner = self.thread.owner(self.claim.journal.view().owner());
        let commit = Commit::dropping_turn(&turn, &owner, Ending::Merged(into));
        self.claim.journal.commit(commit).await
    }

    fn activate(&mut self, run: RunId, turn: Option<turn::TurnRequest>, requests: &Requests) {
        self.thread.set_at_work(true);
        let context = match &turn {
            Some(turn) => self.runs.begin(run.clone(), turn),
            None => self.runs.resume(run.clone()),
        };
        if turn.is_some()
            && let Some(permit) = requests.permit_of(&run)
        {
            self.permit.replace(permit);
        }
        let clock = context.start_clock(|| requests.take_span(&run));
        self.owner
            .activate(context, turn.map(|turn| turn.into_opening(run)), clock);
    }

    async fn start_task(
        &mut self,
        task: &TaskSpec,
        attempt: Attempt,
        requests: &Requests,
    ) -> Result<(), Error> {
        self.thread.set_at_work(true);
        let run = self.runs.resume(task.id.run());
        let clock = run.start_clock(|| requests.take_span(run.id()));
        let failure = self.tasks.start(task, attempt, run, clock).await?;
        self.inputs.extend(failure);
        Ok(())
    }

    /// Accepts a request for the active run as soon as that is opened.
    pub(super) fn accept_once_opened(&self, request: Arc<Request>) {
        // Under the view's lock, so that the commit comes either before the check or after the push.
        let view = self.claim.journal.view();
        if request.run().is_some_and(|run| view.knows(run)) {
            request.accept();
        } else {
            self.publisher.accept_once_opened(request);
        }
    }

    pub(super) fn on_message(&mut self, message: ClaimMessage) -> Result<(), StoreError> {
        let input = match message {
            ClaimMessage::Permitted(permit) => {
                self.permit.on_permitted(permit).then_some(Input::Admitted)
            }
            ClaimMessage::OnProbation(probation) => self
                .permit
                .on_probation(probation)
                .then_some(Input::Admitted),
            ClaimMessage::TaskStarted(task) => Some(Input::TaskStarted(task)),
            ClaimMessage::ManageTask {
                call,
                task,
                command,
                answer,
            } => {
                self.tasks.await_answer(call.clone(), answer);
                Some(Input::ManageTask {
                    call,
                    task,
                    command,
                })
            }
            ClaimMessage::StoreFailed(error) => return Err(error),
        };
        self.inputs.extend(input);
        Ok(())
    }

    pub(super) async fn on_exit(
        &mut self,
        exit: ChildExit<Box<AgentState>>,
    ) -> Result<(), StoreError> {
        let report = exit.state.and_then(AgentState::into_report);
        if self.owner.supervises(exit.actor) {
            self.inputs
                .extend(self.owner.on_exit(report, &exit.cause).await?);
        } else {
            self.inputs
                .extend(self.tasks.on_exit(exit.actor, report, &exit.cause).await?);
        }
        Ok(())
    }

    pub(super) async fn on_tick(&mut self) -> Result<(), Error> {
        self.inputs.extend(self.owner.on_tick().await?);
        self.inputs.extend(self.tasks.on_tick().await?);
        Ok(())
    }

    /// Forgets the runs that neither an agent nor a caller needs any more.
    pub(super) fn forget_runs(&mut self, requests: &Requests) {
        if !self.runs.has_doubled() {
            return;
        }
        let mut needed: HashSet<_> = requests.runs().collect();
        needed.extend(self.owner.run().map(|run| run.id()));
        let view = self.claim.journal.view();
        self.runs
            .retain(|run| needed.contains(run) || view.is_live(run));
    }

    /// Kills any agents and frees the permit at once. The future ends the claim, and gives the thread
    /// as it then is, unless the conversation was lent.
    pub(super) fn release(
        self: Box<Self>,
        mode: ReleaseMode,
    ) -> impl Future<Output = Option<Box<Cache>>> {
        let Self {
            thread,
            claim,
            owner,
            guard,
            ..
        } = *self;
        claim.alive.cancel();
        thread.set_at_work(false);
        let conversation = owner.into_conversation();
        async move {
            guard.release(mode).await;
            let view = std::mem::take(&mut *claim.journal.view());
            Some(Box::new(Cache {
                epoch: claim.epoch,
                conversation: conversation?,
                view,
            }))
        }
    }
}
