//! The load generator: one thread, whose clients each wait for an answer before asking again.

mod link;
mod lookups;
pub mod milter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::lists::{Queries, Query};
use crate::report::Unit;
use crate::server::{Server, Socket};
pub use lookups::ZONE;

pub const ROUNDS: usize = 11;
const PATIENCE: Duration = Duration::from_secs(20);

/// Runs on from round to round, so that no cache has seen a query before.
static NEXT_QUERY: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    Milter,
    /// 60 kB of headers, and the listed sender in From alone.
    MilterBigHeaders,
    Policy,
    Socketmap,
    TcpTable,
    Http,
    HttpBatch,
    Dns,
}

impl Protocol {
    /// The flag of `serve` that opens its listener.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Milter | Self::MilterBigHeaders => "milter",
            Self::Policy => "policy",
            Self::Socketmap => "socketmap",
            Self::TcpTable => "tcp-table",
            Self::Http | Self::HttpBatch => "http",
            Self::Dns => "dns",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub protocol: Protocol,
    pub connections: usize,
    pub queries: Queries,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub answers: f64,
    pub rate: f64,
    pub p99_seconds: f64,
    /// The server's, for each answer.
    pub cpu_seconds: f64,
}

impl Load {
    /// With the usual 16 connections.
    pub fn new(protocol: Protocol, queries: Queries) -> Self {
        Self {
            protocol,
            connections: if protocol == Protocol::HttpBatch { 2 } else { 16 },
            queries,
        }
    }

    /// Fails with an I/O error while the server cannot be reached.
    pub fn ask_about_listed(self, server: &Server, patience: Duration) -> Result<()> {
        let load = Self { queries: self.queries.list.queries_with(100), ..self };
        let mut client = Client::new(load, server, Arc::new(true.into()));
        block_on(async { timeout(patience, client.run()).await.map_err(io::Error::from)? })
    }

    /// Keeps the server busy while `work` runs. One wrong or missing answer is an error.
    pub fn during<T>(
        self,
        server: &Server,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(Sample, T)> {
        let stop = Arc::new(AtomicBool::new(false));
        let (cpu_before, started) = (server.cpu_seconds(), Instant::now());
        let (clients, outcome) = thread::scope(|scope| {
            let generator = scope.spawn(|| block_on(self.run_clients(server, &stop)));
            let outcome = work();
            stop.store(true, Relaxed);
            (generator.join().expect("clients do not panic"), outcome)
        });
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), server.cpu_seconds() - cpu_before);
        let clients = clients.with_context(|| format!("{:?} of {}", self.protocol, server.name))?;
        let answers = clients.iter().map(|client| client.answers as f64).sum();
        let waits = clients.into_iter().flat_map(|client| client.waits);
        let p99_seconds = quantile(waits.map(f64::from), 0.99);
        let (rate, cpu_seconds) = (answers / seconds, cpu / answers);
        Ok((Sample { answers, rate, p99_seconds, cpu_seconds }, outcome?))
    }

    pub fn run_for(self, server: &Server, time: Duration) -> Result<Sample> {
        let wait = || {
            thread::sleep(time);
            Ok(())
        };
        Ok(self.during(server, wait)?.0)
    }

    async fn run_clients(self, server: &Server, stop: &Arc<AtomicBool>) -> Result<Vec<Client>> {
        let mut tasks = JoinSet::new();
        for _ in 0..self.connections {
            let mut client = Client::new(self, server, stop.clone());
            tasks.spawn(async move { client.run().await.map(|()| client) });
        }
        // A timer for each request would cost the generator more than this one for all.
        let stalled = async {
            while !stop.load(Relaxed) {
                sleep(Duration::from_millis(100)).await;
            }
            sleep(PATIENCE).await;
        };
        tokio::select! {
            clients = tasks.join_all() => clients.into_iter().collect(),
            () = stalled => anyhow::bail!("a request got no answer"),
        }
    }
}

/// What one connection at a time has asked and seen.
struct Client {
    load: Load,
    socket: Socket,
    server_judges: bool,
    stop: Arc<AtomicBool>,
    answers: u64,
    waits: Vec<f32>,
}

impl Client {
    fn new(load: Load, server: &Server, stop: Arc<AtomicBool>) -> Self {
        let socket = server.socket(load.protocol).clone();
        Self { load, socket, server_judges: server.judges, stop, answers: 0, waits: Vec::new() }
    }

    /// Asks at least once.
    async fn run(&mut self) -> Result<()> {
        match self.load.protocol {
            Protocol::Milter | Protocol::MilterBigHeaders => milter::run(self).await,
            _ => lookups::run(self).await,
        }
    }

    fn next_query(&self, query: &mut Query) {
        self.load.queries.fill(NEXT_QUERY.fetch_add(1, Relaxed), query);
    }

    fn check(&mut self, query: &Query, is_blocked: bool) -> Result<()> {
        self.answers += 1;
        ensure!(
            is_blocked == (query.is_listed && self.server_judges),
            "wrong verdict: {} was {}",
            query.sender,
            if is_blocked { "blocked" } else { "passed" }
        );
        Ok(())
    }

    /// Notes how long a request took, and says whether to stop.
    fn is_done(&mut self, asked_at: Instant) -> bool {
        self.waits.push(asked_at.elapsed().as_secs_f32());
        self.stop.load(Relaxed)
    }
}

impl Sample {
    pub const COLUMNS: [&str; 3] = ["Rate", "p99", "CPU a request"];

    pub fn cells(self) -> [String; 3] {
        let [p99, cpu] = [self.p99_seconds, self.cpu_seconds].map(|time| Unit::Seconds.show(time));
        [Unit::PerSecond.show(self.rate), p99, cpu]
    }
}

/// Lets the contestants take turns, so that a slow moment of the machine hits all alike.
pub fn alternate<C, S, const N: usize>(
    contestants: &[C; N],
    rounds: usize,
    mut measure: impl FnMut(&C) -> Result<S>,
) -> Result<[Vec<S>; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contestant, own) in contestants.iter().zip(&mut samples) {
            own.push(measure(contestant)?);
        }
    }
    Ok(samples)
}

/// The median of each figure. CPU time is counted too coarsely for one round, so it is the mean.
pub fn middle(rounds: Vec<Sample>) -> Sample {
    let median = |figure: fn(&Sample) -> f64| quantile(rounds.iter().map(figure), 0.5);
    let sum = |figure: fn(&Sample) -> f64| rounds.iter().map(figure).sum::<f64>();
    Sample {
        answers: median(|sample| sample.answers),
        rate: median(|sample| sample.rate),
        p99_seconds: median(|sample| sample.p99_seconds),
        cpu_seconds: sum(|it| it.cpu_seconds * it.answers) / sum(|it| it.answers),
    }
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let place = ((values.len() - 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(task)
}
