//! The load generator: one thread, whose clients each wait for an answer before asking again.

mod client;
mod connection;
mod lookups;
pub mod milter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::command::{End, Usage};
use crate::figures::{Unit, quantile};
use crate::lists::Queries;
use crate::protocol::Protocol;
use crate::server::Server;
use client::{Client, block_on};
pub use lookups::dns_name;

pub const ROUNDS: usize = 9;
/// The longest wait for an answer.
const TIMEOUT: Duration = Duration::from_secs(20);

/// What to ask a server, and over how many connections.
#[derive(Clone, Copy)]
pub struct Load {
    pub protocol: Protocol,
    pub connections: usize,
    pub queries: Queries,
}

/// How a server did under a load.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub answers: f64,
    pub rate: f64,
    pub p99_seconds: f64,
    /// The server's CPU time for each answer.
    pub cpu_seconds: f64,
}

impl Load {
    /// A load of 16 connections, or 2 for HTTP batches.
    pub fn new(protocol: Protocol, queries: Queries) -> Self {
        Self {
            protocol,
            connections: if protocol == Protocol::HttpBatch { 2 } else { 16 },
            queries,
        }
    }

    /// Waits for the first right answer about a listed value, and tells what the start cost.
    pub fn time_start(self, server: &mut Server, cap_seconds: f64) -> Result<Usage> {
        let cap = Duration::from_secs_f64(cap_seconds);
        while let Some(left) = cap.checked_sub(server.started.elapsed()) {
            match self.ask_about_listed(server, left) {
                Ok(()) => return Ok(server.usage(End::Finished)),
                Err(error) if error.is::<io::Error>() => thread::sleep(Duration::from_micros(500)),
                Err(error) => return Err(error),
            }
            server.ensure_running()?;
        }
        Ok(server.usage(End::OutOfTime))
    }

    /// Returns the server once it answers.
    pub fn wait_for(self, mut server: Server) -> Result<Server> {
        self.time_start(&mut server, 300.0)?.finished().context(server.name)?;
        Ok(server)
    }

    /// Asks once about a listed value. Fails with an I/O error if the server cannot be reached.
    pub fn ask_about_listed(self, server: &Server, limit: Duration) -> Result<()> {
        let queries = self.queries.list.queries_with(100);
        let mut client = Client::new(server, self.protocol, queries, Arc::new(true.into()));
        block_on(async { timeout(limit, run(&mut client)).await.map_err(io::Error::from)? })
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
            let mut client = Client::new(server, self.protocol, self.queries, stop.clone());
            tasks.spawn(async move { run(&mut client).await.map(|()| client) });
        }
        // A timer for each request would cost the generator more than this one for all.
        let stalled = async {
            while !stop.load(Relaxed) {
                sleep(Duration::from_millis(100)).await;
            }
            sleep(TIMEOUT).await;
        };
        tokio::select! {
            clients = tasks.join_all() => clients.into_iter().collect(),
            () = stalled => anyhow::bail!("a request got no answer"),
        }
    }
}

/// Asks until the client is told to stop, and at least once.
async fn run(client: &mut Client) -> Result<()> {
    match client.protocol {
        Protocol::Milter | Protocol::MilterBigHeaders => milter::run(client).await,
        _ => lookups::run(client).await,
    }
}

impl Sample {
    pub const COLUMNS: [&str; 3] = ["Rate", "p99", "CPU a request"];

    pub fn cells(self) -> [String; 3] {
        let [p99, cpu] = [self.p99_seconds, self.cpu_seconds].map(|time| Unit::Seconds.show(time));
        [Unit::PerSecond.show(self.rate), p99, cpu]
    }
}

/// Measures the subjects in turns, so that a slow moment of the machine hits all alike.
pub fn alternate<C, S, const N: usize>(
    subjects: &[C; N],
    rounds: usize,
    mut measure: impl FnMut(&C) -> Result<S>,
) -> Result<[Vec<S>; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (subject, own) in subjects.iter().zip(&mut samples) {
            own.push(measure(subject)?);
        }
    }
    Ok(samples)
}

/// The median of each figure. CPU time is counted too coarsely for one round, so it is the mean.
pub fn median(rounds: Vec<Sample>) -> Sample {
    let median = |figure: fn(&Sample) -> f64| quantile(rounds.iter().map(figure), 0.5);
    let sum = |figure: fn(&Sample) -> f64| rounds.iter().map(figure).sum::<f64>();
    Sample {
        answers: median(|sample| sample.answers),
        rate: median(|sample| sample.rate),
        p99_seconds: median(|sample| sample.p99_seconds),
        cpu_seconds: sum(|it| it.cpu_seconds * it.answers) / sum(|it| it.answers),
    }
}
