//! A process that dies at each write of a firing.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use greenroom::store::{
    Batch, Claim, Entry, Filter, Letter, Range, ScheduleStore, ThreadInfo, ThreadStatus,
};
use greenroom::{Role, Store, StoreError, Threads, async_trait};

use super::*;

/// A store whose process dies at one of its writes. Claims can still be released, as death does.
#[derive(Clone)]
struct Dying {
    inner: Memory,
    /// Each write counts twice: before it takes effect, and before it is acknowledged.
    steps_left: Arc<AtomicUsize>,
    is_dead: Arc<AtomicBool>,
    schedule_reads: Counter,
}

impl Dying {
    fn new(inner: &Memory) -> Self {
        Self {
            inner: inner.clone(),
            steps_left: Arc::new(usize::MAX.into()),
            is_dead: Arc::default(),
            schedule_reads: Counter::default(),
        }
    }

    fn is_dead(&self) -> bool {
        self.is_dead.load(Ordering::SeqCst)
    }

    fn step(&self) -> Result<(), StoreError> {
        if self.is_dead() || self.steps_left.fetch_sub(1, Ordering::SeqCst) == 0 {
            self.is_dead.store(true, Ordering::SeqCst);
            return Err(StoreError::Failed("the process has died".into()));
        }
        Ok(())
    }

    async fn write<T>(
        &self,
        write: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.step()?;
        let written = write.await?;
        self.step()?;
        Ok(written)
    }

    fn records(&self) -> &dyn ScheduleStore {
        self.inner.schedules().unwrap()
    }
}

#[async_trait]
impl ScheduleStore for Dying {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.schedule_reads.add();
        self.records().get(name).await
    }

    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.schedule_reads.add();
        self.records().list().await
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<bool, StoreError> {
        self.write(self.records().replace(name, old, new)).await
    }
}

#[async_trait]
impl Store for Dying {
    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        Some(self)
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        self.write(self.inner.append(batch)).await
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        self.write(self.inner.post(thread, letter)).await
    }

    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        self.inner.claim(thread).await
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        let status = status.filter(|_| !self.is_dead());
        self.inner.release(thread, epoch, status).await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        self.inner.read(thread, range).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.blob(thread, hash).await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.inner.inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.inner.list(filter).await
    }

    async fn delete(&self, thread: &str, since: Option<SystemTime>) -> Result<bool, StoreError> {
        self.inner.delete(thread, since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.inner.notices(after, limit).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.inner.acknowledge(notice).await
    }
}

/// Fires at nine in a process that dies after so many steps. `None` if it has fewer.
async fn die_at_nine(schedule: &Schedule, steps: usize) -> Option<World> {
    let world = World::at("2027-01-04T08:59");
    let store = Dying::new(&world.store);
    let team = world.builder(schedule.clone()).store(store.clone());
    let runtime = team.start().await.unwrap();
    store.steps_left.store(steps, Ordering::SeqCst);
    world.clock.run_to("2027-01-04T09:00").await;
    runtime.shutdown().await;
    store.is_dead().then_some(world)
}

/// How many prompts and answers are stored.
async fn stored_messages(world: &World) -> [usize; 2] {
    let threads = Threads::new(world.store.clone());
    let mut messages = Vec::new();
    for thread in threads.list(&Filter::default()).await.unwrap() {
        messages.extend(threads.read(&thread.id).await.unwrap().messages);
    }
    [Role::User, Role::Assistant].map(|role| messages.iter().filter(|it| it.role() == role).count())
}

#[tokio::test(start_paused = true)]
async fn a_death_at_any_write_neither_loses_nor_doubles_a_firing() {
    for schedule in [hourly(), hourly().thread("log")] {
        let mut steps = 0;
        while let Some(world) = die_at_nine(&schedule, steps).await {
            let _runtime = world.start(schedule.clone()).await;
            world.clock.run_to("2027-01-04T09:30").await;
            assert_eq!(stored_messages(&world).await, [1, 1], "after {steps}");

            world.clock.run_to("2027-01-04T10:30").await;
            assert_eq!(stored_messages(&world).await, [2, 2], "after {steps}");
            steps += 1;
        }
        assert!(steps >= 8, "a firing has only {steps} steps");
    }
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_is_deleted_after_such_a_death_does_not_run_again() {
    let mut steps = 0;
    while let Some(world) = die_at_nine(&hourly(), steps).await {
        let threads = Threads::new(world.store.clone());
        let deleted = threads.list(&Filter::default()).await.unwrap();
        for thread in &deleted {
            threads.delete(&thread.id).await.unwrap();
        }

        let _runtime = world.start(hourly()).await;
        world.clock.run_to("2027-01-04T09:30").await;

        let [prompts, _] = stored_messages(&world).await;
        assert_eq!(deleted.len() + prompts, 1, "after {steps}");
        steps += 1;
    }
    assert!(steps >= 8, "a firing has only {steps} steps");
}

#[tokio::test(start_paused = true)]
async fn a_replica_completes_the_firing_of_one_that_died_before_it_asked() {
    let world = World::at("2027-01-04T08:59");
    let store = Dying::new(&world.store);
    let doomed = world.builder(hourly()).store(store.clone());
    let doomed = doomed.start().await.unwrap();
    store.steps_left.store(1, Ordering::SeqCst);
    let clock = world.clock.clone();
    let later = move || clock.now() - Duration::from_secs(1);
    let _replica = world.builder(hourly()).clock(later).start().await.unwrap();

    world.clock.run_to("2027-01-04T09:00").await;
    assert!(store.is_dead());
    assert_eq!(world.answered(), NEVER);
    doomed.shutdown().await;
    world.clock.run_to("2027-01-04T09:30").await;

    assert_eq!(world.answered(), ["01-04T09:00"]);
}

#[tokio::test(start_paused = true)]
async fn the_store_is_not_read_between_due_times_nor_without_schedules() {
    let world = World::at("2027-01-04T08:01");
    let store = Dying::new(&world.store);
    let plain = builder(&world.model, [Agent::new("a")]).store(store.clone());
    let _plain = plain.start().await.unwrap();
    world.clock.run_to("2027-01-04T09:01").await;
    assert_eq!(store.schedule_reads.count(), 0);

    let team = world.builder(hourly()).store(store.clone());
    let _runtime = team.start().await.unwrap();
    quiesce().await;
    let reads = store.schedule_reads.count();
    world.clock.run_to("2027-01-04T09:59").await;

    assert_eq!(store.schedule_reads.count(), reads);
}
