//! Listeners, signals and metrics: the process around the catalog.
//!
//! `net` accepts and limits connections for every protocol, `mail` holds the conversations with
//! mail servers, and `report` logs and counts every decision.

pub mod control;
pub mod dns;
pub mod doctor;
mod history;
pub mod http;
pub mod live;
pub mod log;
mod mail;
pub mod metrics;
pub mod net;
mod reload;
pub mod report;
mod request;
mod run;
mod systemd;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::address::Address;
use crate::catalog::{Catalog, Generation, Status};
use crate::engine::Counters;
use crate::explain::{Explanation, Question, QuestionError};
use crate::history::History;
use crate::mail::Mail;
use crate::parallel;
use crate::split::SplitMemory;
use crate::verdict::{Checks, Decision};
use crate::verify::Prover;
use crate::wait::{Wait, WouldBlock};

pub use run::run;

/// The most look-ups that wait for the disk at one time, each on a thread of its own.
const MAX_DISK_WAITS: usize = 32;
/// How long a look-up polls for a block before it waits on a thread. An SSD needs a fraction of
/// this.
const MAX_READ_POLLING: Duration = Duration::from_millis(1);
/// More look-ups than this in one job would hold up other connections.
const MAX_INLINE_LOOKUPS: usize = 256;

/// How many threads answer. The other cores are left to the kernel's share of the work and to the
/// mail server; threads that compete with those only add to the wait.
pub fn answering_threads() -> usize {
    parallel::cores().div_ceil(2)
}

pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    // Tasks that overflow a thread's own queue would otherwise wait many times as long as the rest.
    builder.worker_threads(answering_threads()).global_queue_interval(2).enable_all().build()
}

/// Checks `[listen]` and the zones for what would stop the daemon from starting. It opens no
/// socket.
pub fn check(settings: &crate::config::Settings) -> anyhow::Result<()> {
    settings.check_not_emptied(None)?;
    dns::fit_zones(&mut settings.clone(), &net::Listener::check_all(&settings.listen)?)
}

/// What all connections share.
pub struct Shared {
    pub catalog: Arc<Catalog>,
    pub metrics: metrics::Metrics,
    pub history: Arc<History>,
    pub live: live::Handle,
    pub http: http::Handle,
    splits: SplitMemory,
    stalwart: mail::stalwart::Transactions,
    disk: Semaphore,
}

impl Shared {
    fn start(catalog: Arc<Catalog>) -> anyhow::Result<Arc<Self>> {
        let history = history::start(&catalog)?;
        Ok(Arc::new(Self {
            metrics: metrics::Metrics::start(),
            live: live::start(&catalog, &history)?,
            http: http::start(&catalog)?,
            splits: SplitMemory::start(catalog.settings().live_options().fleet)?,
            stalwart: Default::default(),
            disk: Semaphore::new(MAX_DISK_WAITS),
            history,
            catalog,
        }))
    }

    /// The state of the lists, the live entries and the history. It may wait for the disk.
    pub fn status(&self) -> Status {
        let (live, history) = (Some(self.live.status()), Some(self.history.status()));
        Status { live, history, ..self.catalog.status() }
    }

    /// Explains a verdict, with notes on the live entries. It may wait for the disk.
    pub fn explain(&self, question: &Question) -> Result<Explanation, QuestionError> {
        let mut explanation = self.catalog.explain(question)?;
        live::add_notes(&mut explanation, self.live.view().ok());
        let status = self.live.status();
        explanation.notes.extend(status.trouble().map(|trouble| format!("Not ready: {trouble}.")));
        let loss = status.repair.filter(|repair| !repair.is_complete);
        explanation.notes.extend(loss.map(|repair| format!("At {} {repair}.", repair.at)));
        let fleet = status.fleet.filter(|fleet| !fleet.is_in_step());
        let note = |fleet| format!("Other nodes' live entries may be missing here; {fleet}.");
        explanation.notes.extend(fleet.map(note));
        Ok(explanation)
    }

    /// Decides for one recipient, and first makes any SPF or DKIM check that the verdict needs.
    #[inline]
    pub async fn decide(
        &self,
        generation: &Generation,
        mail: &Mail<'_>,
        recipient: Option<&Address<'_>>,
        prover: &mut Prover,
    ) -> Decision {
        let decide = |mail: &Mail, wait| generation.lists.decide(mail, recipient, wait);
        self.decide_proven(generation, mail, prover, 1, decide, |decision| decision.wanted).await
    }

    /// Calls `decide`, makes the SPF and DKIM checks that `wanted` finds in its result, and repeats
    /// until none is wanted.
    /// Each call takes about this many `lookups`.
    #[inline]
    async fn decide_proven<T>(
        &self,
        generation: &Generation,
        mail: &Mail<'_>,
        prover: &mut Prover,
        lookups: usize,
        decide: impl Fn(&Mail, Wait) -> Result<T, WouldBlock>,
        wanted: impl Fn(&T) -> Checks,
    ) -> T {
        loop {
            let proven = prover.with_proof(mail);
            let decision = self.look_up_many(lookups, |wait| decide(&proven, wait)).await;
            match wanted(&decision) {
                Checks::NONE => return decision,
                checks => Box::pin(prover.seek(checks, mail, &generation.settings.verifier)).await,
            }
        }
    }

    /// Runs a look-up in place, and again later if it would take long.
    #[inline]
    pub fn look_up<T>(
        &self,
        ask: impl Fn(Wait) -> Result<T, WouldBlock>,
    ) -> impl Future<Output = T> {
        self.look_up_many(1, ask)
    }

    /// Like [`Self::look_up`], for a job of `count` look-ups. A large one is not tried in place.
    #[inline]
    async fn look_up_many<T>(
        &self,
        count: usize,
        ask: impl Fn(Wait) -> Result<T, WouldBlock>,
    ) -> T {
        if count > MAX_INLINE_LOOKUPS {
            return Box::pin(self.look_up_aside(ask)).await;
        }
        match ask(Wait::Never) {
            Ok(answer) => answer,
            Err(cause) => Box::pin(self.look_up_again(cause, ask)).await,
        }
    }

    /// Finishes a look-up that would have blocked. While the kernel reads its block, it lets the
    /// other connections take their turn and tries again: that costs less than handing over to a
    /// thread.
    pub async fn look_up_again<T>(
        &self,
        mut cause: WouldBlock,
        ask: impl Fn(Wait) -> Result<T, WouldBlock>,
    ) -> T {
        if cause != WouldBlock::Work {
            Counters::count_slow_read();
        }
        let started = Instant::now();
        while cause == WouldBlock::ReadStarted && started.elapsed() < MAX_READ_POLLING {
            tokio::task::yield_now().await;
            match ask(Wait::Never) {
                Ok(answer) => return answer,
                Err(next) => cause = next,
            }
        }
        self.look_up_aside(ask).await
    }

    /// Runs a look-up off the async workers, where it may wait for the disk.
    pub async fn look_up_aside<T>(&self, ask: impl Fn(Wait) -> Result<T, WouldBlock>) -> T {
        let _permit = self.disk.acquire().await;
        tokio::task::block_in_place(|| ask(Wait::Allowed)).expect("it may wait")
    }
}
