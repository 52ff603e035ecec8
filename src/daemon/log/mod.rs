//! The log: lines wait in a bounded queue for one thread, so a slow reader never stalls mail.

mod format;

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::config::{LogFormat, LogLevel};
use crate::parallel::lock;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// Under load, lines gather for this long, which saves a wake-up and a write for each.
const GATHER: Duration = Duration::from_millis(10);
const LONGEST_FLUSH: Duration = Duration::from_secs(2);
const JOURNAL: &str = "/run/systemd/journal/socket";

struct Queue {
    lines: Vec<u8>,
    is_writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), is_writing: false });
static CHANGED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);
static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);

/// Lines that were lost because the log's reader was too slow or gone.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

pub(super) fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Relaxed);
    tracing::callsite::rebuild_interest_cache();
}

/// Writes what is still queued when it is dropped.
pub(super) struct Flush;

impl Drop for Flush {
    fn drop(&mut self) {
        _ = CHANGED.wait_timeout_while(lock(&QUEUE), LONGEST_FLUSH, |queue| queue.is_writing);
    }
}

pub(super) fn start(format: LogFormat) -> Result<Flush> {
    let journal = (format == LogFormat::Journald).then(UnixDatagram::unbound).transpose()?;
    if let Some(journal) = &journal {
        journal.send_to(b"", JOURNAL).with_context(|| {
            format!("[log]: journald does not answer at {JOURNAL}; choose format = \"text\"")
        })?;
    }
    let style = format::Style::new(format);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Enqueue(style)))?;
    std::thread::Builder::new().name("log".into()).spawn(move || write_forever(journal))?;
    Ok(Flush)
}

struct Enqueue(format::Style);

impl<S: Subscriber> Layer<S> for Enqueue {
    fn enabled(&self, metadata: &Metadata, _: layer::Context<S>) -> bool {
        let least = [Level::ERROR, Level::WARN, Level::INFO];
        metadata.is_event()
            && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
            && *metadata.level() <= least[usize::from(LEVEL.load(Relaxed))]
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event, _: layer::Context<S>) {
        let line = self.0.line(event);
        let mut queue = lock(&QUEUE);
        if queue.lines.len() + line.len() > MAX_QUEUED_BYTES {
            DROPPED.fetch_add(1, Relaxed);
            return;
        }
        queue.lines.extend_from_slice(line.as_bytes());
        if !std::mem::replace(&mut queue.is_writing, true) {
            CHANGED.notify_all();
        }
    }
}

fn write_forever(journal: Option<UnixDatagram>) {
    let (mut batch, mut reported) = (Vec::new(), 0);
    loop {
        let mut waiting = lock(&QUEUE);
        while waiting.lines.is_empty() {
            waiting.is_writing = false;
            batch = Vec::new();
            CHANGED.notify_all();
            waiting = CHANGED.wait(waiting).unwrap_or_else(PoisonError::into_inner);
        }
        std::mem::swap(&mut waiting.lines, &mut batch);
        drop(waiting);
        let failed = write(&batch, journal.as_ref());
        batch.clear();
        let dropped = DROPPED.fetch_add(failed as u64, Relaxed);
        if failed == 0 && dropped > reported {
            tracing::warn!(
                "{} log lines were dropped: the log is read too slowly",
                dropped - reported
            );
            reported = dropped;
        }
        std::thread::sleep(GATHER);
    }
}

/// Writes a batch of lines, and returns how many were lost.
fn write(batch: &[u8], journal: Option<&UnixDatagram>) -> usize {
    match journal {
        Some(journal) => batch
            .split(|&byte| [byte] == format::END_OF_RECORD.as_bytes())
            .filter(|record| !record.is_empty() && journal.send_to(record, JOURNAL).is_err())
            .count(),
        None if io::stderr().write_all(batch).is_ok() => 0,
        None => memchr::memchr_iter(b'\n', batch).count(),
    }
}
