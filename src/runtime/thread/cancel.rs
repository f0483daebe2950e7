//! Cancels runs, wherever they are: at the door, in the queue, at work or at rest.

use std::sync::Arc;

use super::{ThreadState, Turn};
use crate::runtime::ticket::Request;
use crate::runtime::untyped::{Id, run_of};
use crate::turn::Ending;
use crate::{Error, Status};

impl ThreadState {
    /// Cancels the run `only` with the tasks that it began, or else everything. The ticket ends
    /// when the last of it has.
    pub(super) async fn cancel(
        &mut self,
        ticket: &Arc<Request>,
        only: Option<&str>,
    ) -> Result<(), Error> {
        let is_doomed = |run: &str| only.is_none_or(|only| only == run);
        self.drop_turns(&|turn| is_doomed(&turn.run), true).await?;

        let followers: Vec<_> = self
            .audience
            .tickets()
            .into_iter()
            .filter(|other| is_doomed(&other.run()))
            .collect();
        self.cancel_tasks(&is_doomed).await?;
        let open = self.open_run().filter(|scope| is_doomed(scope.run()));
        for follower in followers.iter().filter(|follower| {
            open.as_ref()
                .is_none_or(|scope| follower.run() != *scope.run())
        }) {
            self.stop_waiting(follower);
        }
        let Some(scope) = open else {
            self.conclude(ticket, ticket.outcome(Status::Cancelled));
            return Ok(());
        };
        self.admit(ticket.clone(), scope.run());
        if self.active.is_some() {
            self.halt(Ending::Cancelled).await
        } else {
            self.take_up(scope, Some(Ending::Cancelled)).await
        }
    }

    pub(super) async fn cancel_tasks(
        &mut self,
        of_run: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<(), Error> {
        let doomed: Vec<Id> = self
            .tasks
            .open()
            .filter(|task| of_run(run_of(task)))
            .cloned()
            .collect();
        for task in doomed {
            self.stop_task(&task, Ending::Cancelled).await?;
        }
        Ok(())
    }

    /// Cancels the chosen turns in the queue, and with `at_door` those that have not got that far.
    pub(super) async fn drop_turns(
        &mut self,
        is_chosen: &(dyn Fn(&Turn) -> bool + Sync),
        at_door: bool,
    ) -> Result<(), Error> {
        let waiting = self
            .queue
            .iter()
            .chain(self.door.turns().filter(|_| at_door));
        for turn in waiting
            .filter(|turn| is_chosen(turn))
            .cloned()
            .collect::<Vec<_>>()
        {
            let run = turn.run.clone();
            if self.door.is_steering(&run) {
                self.finish_unstarted(&run, Status::Cancelled);
            } else {
                self.reject_turn(turn, self.listener().0.name().clone(), Ending::Cancelled)
                    .await?;
                self.queue.retain(|turn| turn.run != run);
                self.door.remove(&run);
            }
        }
        Ok(())
    }
}
