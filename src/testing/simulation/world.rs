//! What outlives the simulated process: the store, the dice, and the record of what happened.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;

use super::Report;
use super::oracle::Oracle;
use crate::Runtime;
use crate::store::Memory;
use crate::util::lock;

pub(super) const THREAD: &str = "simulation";

pub(super) struct World {
    seed: u64,
    pub(super) store: Memory,
    /// The process that is alive, with its number. There is none between a crash and the next
    /// start.
    pub(super) process: watch::Sender<Option<(u64, Runtime)>>,
    facts: Mutex<Facts>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub(super) oracle: Oracle,
    pub(super) report: Report,
    pub(super) faults_left: u64,
    /// How far apart the faults are.
    rarity: u64,
    rolls: HashMap<String, u64>,
}

/// What goes wrong at one model, tool or store call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Kill,
    Crash,
    Cancel,
    /// The call fails, in the way that this number picks.
    Fail(u64),
}

impl World {
    pub(super) fn new(seed: u64, report: Report) -> Arc<Self> {
        let facts = Mutex::new(Facts {
            report,
            ..Facts::default()
        });
        let world = Self {
            seed,
            store: Memory::new(),
            process: watch::Sender::new(None),
            facts,
        };
        let (faults, rarity) = (world.roll("faults", 16), 1 << world.roll("rarity", 6));
        (world.facts().faults_left, world.facts().rarity) = (faults, rarity);
        Arc::new(world)
    }

    pub(super) fn facts(&self) -> MutexGuard<'_, Facts> {
        lock(&self.facts)
    }

    /// A number below `sides`. Each purpose has dice of its own, so that the order in which two
    /// things happen at one instant does not change their luck.
    pub(super) fn roll(&self, purpose: &str, sides: u64) -> u64 {
        let (mut facts, mut hasher) = (self.facts(), DefaultHasher::new());
        let rolls = facts.rolls.entry(purpose.into()).or_default();
        *rolls += 1;
        (self.seed, purpose, *rolls).hash(&mut hasher);
        hasher.finish() % sides.max(1)
    }

    pub(super) fn pick<T>(&self, purpose: &str, choices: Vec<T>) -> Option<T> {
        let index = self.roll(purpose, choices.len() as u64);
        choices.into_iter().nth(index as usize)
    }

    pub(super) async fn linger(&self, purpose: &str, most_ms: u64) {
        match self.roll(purpose, most_ms + 1) {
            0 => {}
            ms => tokio::time::sleep(Duration::from_millis(ms)).await,
        }
    }

    /// The runtime of process `number`, unless that has crashed.
    pub(super) fn runtime_of(&self, number: u64) -> Option<Runtime> {
        self.process
            .borrow()
            .clone()
            .filter(|(alive, _)| *alive == number)
            .map(|(_, runtime)| runtime)
    }

    /// True one time in `sides`, for as long as the seed has faults left.
    pub(super) fn takes_fault(&self, purpose: &str, sides: u64) -> bool {
        self.roll(purpose, sides) == 0 && self.spend_fault()
    }

    fn spend_fault(&self) -> bool {
        let mut facts = self.facts();
        let had_one = facts.faults_left > 0;
        facts.faults_left -= u64::from(had_one);
        had_one
    }

    /// Perhaps makes something go wrong. Gives a number if it is the caller that should fail. A
    /// kind of call that is `frequent` times as common is that much less likely to be hit.
    pub(super) fn tempt(&self, process: u64, purpose: &str, frequent: u64) -> Option<u64> {
        let (runtime, rarity) = (self.runtime_of(process)?, self.facts().rarity);
        let fault = match self.roll(purpose, rarity * frequent * 16) {
            0..7 => Fault::Kill,
            7..10 => Fault::Crash,
            10 => Fault::Cancel,
            way @ 11..16 => Fault::Fail(way - 11),
            _ => return None,
        };
        if !self.spend_fault() {
            return None;
        }
        match fault {
            Fault::Kill => {
                self.pick(purpose, runtime.actors())?.kill();
                self.facts().report.kills += 1;
            }
            Fault::Crash => {
                self.process.send_replace(None);
                self.facts().report.crashes += 1;
            }
            Fault::Cancel => {
                let (victim, thread) = (
                    self.pick(purpose, runtime.actors())?,
                    runtime.thread(THREAD),
                );
                match victim.source().filter(|source| source.parent.is_some()) {
                    Some(source) => drop(thread.cancel_call(&source.invocation)),
                    None => drop(tokio::spawn(async move { thread.cancel().await })),
                }
                self.facts().report.cancels += 1;
            }
            Fault::Fail(way) => return Some(way),
        }
        None
    }
}
