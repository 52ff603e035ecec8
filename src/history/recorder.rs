//! The daemon's side of the history. It takes hits without waiting, and writes them in the
//! background.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, fs, io};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::archive::{Archive, FOLDER};
use super::block::{Block, Dropped, RunId, blocks, compress, describe_shed};
use super::event::{Event, IsErased, Prefilter};
use super::first_seen::{FirstSeenRecorder, ListTable, restart_ages};
use super::frame;
use super::queue::{CountUpdate, PendingBlock, Queue};
use super::time::{Time, in_words};
use super::writer::{ArchiveWriter, Limits};
use crate::file::if_found;
use crate::live::FleetOptions;
use crate::parallel::lock;

/// The fleet's stream, through which blocks pass from node to node.
pub(super) const STREAM: &str = "bloomgate:v1:hits";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HistoryStatus {
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    pub max_bytes: u64,
    pub bytes: u64,
    /// The time of the oldest hit on disk.
    pub oldest: Option<Time>,
    /// Since the start, the hits that were counted but whose details were not kept.
    pub shed: u64,
    /// Why the history cannot be written now.
    pub error: Option<String>,
    /// Why the history cannot be shared with the fleet now.
    pub fleet_error: Option<String>,
    /// Whether another node has hits that are still to be fetched.
    #[serde(default)]
    pub is_catching_up: bool,
}

/// Returns the current test for erased addresses, or `None` if nothing has been erased.
type ErasureFilter = Box<dyn Fn() -> Option<Box<IsErased<'static>>> + Send>;

/// Records this node's hits, and stores those of other nodes.
pub struct History {
    state_dir: PathBuf,
    pub(super) run: RunId,
    node: String,
    pub(super) fleet: Option<FleetOptions>,
    is_on: AtomicBool,
    queue: Queue,
    disk: Mutex<Disk>,
    erasure_filter: Mutex<Option<ErasureFilter>>,
    /// Set by an erasure, until no block that was read before it can still be sent.
    pub(super) must_empty_stream: AtomicBool,
    pub(super) status: Mutex<HistoryStatus>,
}

struct Disk {
    limits: Limits,
    /// `None` after a failure, until the next write opens it again.
    writer: Option<ArchiveWriter>,
    /// How many blocks this run has written.
    written: u64,
}

impl HistoryStatus {
    /// Why an answer may be incomplete, in whole sentences.
    pub fn troubles(&self) -> Vec<String> {
        let error =
            self.error.iter().map(|cause| format!("The history cannot be written: {cause}."));
        let fleet = (self.fleet_error.iter())
            .map(|cause| format!("Other nodes' latest hits may be missing here: {cause}."));
        let shed =
            (self.shed > 0).then(|| format!("Since the start, {}.", describe_shed(self.shed)));
        let behind = (self.is_catching_up && self.fleet_error.is_none()).then(|| {
            "This node is still fetching hits from the others, so some are missing.".into()
        });
        error.chain(fleet).chain(behind).chain(shed).collect()
    }
}

impl fmt::Display for HistoryStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.keep.is_zero() {
            return f.write_str("history: none is kept");
        }
        let [bytes, most] = [self.bytes, self.max_bytes].map(|it| ByteSize(it).display().si());
        write!(f, "history: {bytes} of {most}, kept for {}", in_words(self.keep))?;
        self.oldest.iter().try_for_each(|oldest| write!(f, ", back to {oldest}"))
    }
}

impl History {
    /// Creates a history without touching a file or starting a thread.
    pub fn new(state_dir: &Path, limits: Limits, fleet: Option<FleetOptions>) -> Self {
        let node = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let history = Self {
            state_dir: state_dir.into(),
            run: fastrand::u64(..),
            node: node.trim().into(),
            fleet,
            is_on: false.into(),
            queue: Queue::default(),
            disk: Mutex::new(Disk { limits, writer: None, written: 0 }),
            erasure_filter: Mutex::default(),
            must_empty_stream: false.into(),
            status: Mutex::default(),
        };
        history.set_limits(limits);
        history
    }

    pub fn set_limits(&self, limits: Limits) {
        lock(&self.disk).limits = limits;
        self.is_on.store(!limits.keep.is_zero(), Relaxed);
        let mut status = lock(&self.status);
        (status.keep, status.max_bytes) = (limits.keep, limits.max_bytes);
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Queues a decision, without waiting for the disk. Without an event, it is only counted.
    pub fn record(&self, update: CountUpdate, event: Option<&Event>) {
        self.queue.push(update, event);
    }

    pub fn status(&self) -> HistoryStatus {
        lock(&self.status).clone()
    }

    /// Writes the queue to disk, and then runs `work`. While the history is off, it deletes the
    /// files instead.
    pub(super) fn with_writer<T: Default>(
        &self,
        work: impl FnOnce(&mut ArchiveWriter) -> io::Result<T>,
    ) -> io::Result<T> {
        let (disk, folder) = (&mut *lock(&self.disk), self.state_dir.join(FOLDER));
        let mut batches = self.queue.take();
        let result = if disk.limits.keep.is_zero() {
            (disk.writer, batches) = (None, Vec::new());
            if_found(fs::remove_dir_all(&folder)).map(|_| T::default())
        } else {
            let writer = disk.writer.take().filter(|_| folder.exists());
            let writer =
                writer.map_or_else(|| ArchiveWriter::open(folder, disk.limits, self.run), Ok);
            writer.and_then(|mut writer| {
                writer.limits = disk.limits;
                batches.reverse();
                while let Some(batch) = batches.last() {
                    self.write(&mut writer, batch, disk.written + 1)?;
                    disk.written += 1;
                    batches.pop();
                }
                let value = work(&mut writer)?;
                disk.writer = Some(writer);
                Ok(value)
            })
        };
        batches.into_iter().for_each(|batch| self.queue.put_back(batch));
        let error = result.as_ref().err().map(ToString::to_string);
        let had_error = std::mem::replace(&mut lock(&self.status).error, error.clone()).is_some();
        if let Some(cause) = error.filter(|_| !had_error) {
            tracing::warn!("cannot write the history: {cause}. Mail goes on, and hits are counted");
        }
        result
    }

    fn write(
        &self,
        writer: &mut ArchiveWriter,
        batch: &PendingBlock,
        number: u64,
    ) -> io::Result<()> {
        let (mut summary, now) = (Vec::new(), Time::now());
        frame::encode(&batch.summary, &mut summary);
        let (from, until) = batch.span.unwrap_or((now, now));
        let from = from.min(batch.first_count_at.unwrap_or(from));
        writer.append(&Block {
            run: self.run,
            number,
            from,
            until,
            node: &self.node,
            summary: &summary,
            references: &batch.references,
            events: &compress(&batch.events),
        })?;
        if let shed @ 1.. = batch.summary.shed {
            lock(&self.status).shed += shed;
            tracing::warn!("the history has fallen behind: {shed} hits are counted, but not kept");
        }
        Ok(())
    }

    /// Writes what was recorded, and deletes what is past the limits. A failure shows in the
    /// status.
    pub fn maintain(&self) {
        let kept = self.with_writer(|writer| {
            let evicted = writer.maintain()?;
            Ok((evicted, writer.bytes(), writer.oldest()))
        });
        if let Ok((evicted, bytes, oldest)) = kept {
            let mut status = lock(&self.status);
            (status.shed, status.bytes, status.oldest) = (status.shed + evicted, bytes, oldest);
        }
    }

    /// Puts all that was recorded so far where an [`Archive`] finds it, as far as the disk allows.
    pub fn flush(&self) -> HistoryStatus {
        _ = self.with_writer(|_| Ok(()));
        self.status()
    }

    /// Notes when each entry of these lists was first loaded.
    pub fn record_first_seen(
        &self,
        recorder: &mut FirstSeenRecorder,
        lists: &[ListTable],
    ) -> io::Result<()> {
        let loaded = std::mem::take(recorder).collect(lists, self.status().max_bytes)?;
        *recorder = self.with_writer(|writer| loaded.store(&writer.folder))?;
        Ok(())
    }

    pub fn archive(&self) -> io::Result<Archive> {
        let status = self.flush();
        let archive = Archive::open(&self.state_dir, status.keep)?;
        Ok(archive.with_notes(status.troubles()))
    }

    /// Keeps hits that name an erased address from being stored when another node sends them.
    pub fn set_erasure_filter(&self, erasure_filter: ErasureFilter) {
        *lock(&self.erasure_filter) = Some(erasure_filter);
    }

    pub(super) fn erased(&self) -> Option<Box<IsErased<'static>>> {
        lock(&self.erasure_filter).as_ref().and_then(|erasure_filter| erasure_filter())
    }

    /// Takes another node's blocks of a run, which follow number `after` and reach up to `last`.
    pub(super) fn accept(
        &self,
        run: RunId,
        after: u64,
        last: u64,
        frames: &[u8],
    ) -> io::Result<()> {
        self.with_writer(|writer| {
            if after > writer.head(run) {
                return Ok(());
            }
            let is_erased = self.erased();
            let mut kept = Vec::new();
            for (_, block) in blocks(frames, run) {
                match &is_erased {
                    Some(is_erased) => {
                        let dropped = block.put_without(is_erased, &|_| true, &mut kept);
                        self.must_empty_stream.fetch_or(dropped != Dropped::default(), Relaxed);
                    }
                    None => block.put_frame(&mut kept),
                }
            }
            writer.accept(run, &kept, last)
        })
    }

    /// Drops every hit and every entry's count that is about an erased address, here and in the
    /// fleet's stream, and returns the number of hits. The totals stay.
    pub fn erase(&self, is_erased: &IsErased, prefilter: &Prefilter) -> io::Result<u64> {
        let dropped = match self.state_dir.join(FOLDER).try_exists()? {
            true => self.with_writer(|writer| {
                restart_ages(&writer.folder, is_erased)?;
                writer.erase(is_erased, prefilter)
            })?,
            false => 0,
        };
        if let Some(fleet) = &self.fleet {
            // If the server is away, the thread that shares does it when it is back.
            self.must_empty_stream.store(true, Relaxed);
            _ = fleet.connect_to_master().map(|mut connection| empty_stream(&mut connection));
        }
        Ok(dropped)
    }
}

/// Empties the fleet's stream, since deleting single messages would leave their bytes in the
/// server's dump. No block is lost, since nodes ask each other for those that they lack.
pub(super) fn empty_stream(connection: &mut redis::Connection) -> redis::RedisResult<()> {
    redis::cmd("XTRIM").arg((STREAM, "MAXLEN", 0)).exec(connection)
}
