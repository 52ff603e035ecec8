//! Noticing that the files of local lists have changed, without reading them.
//!
//! inotify reports changes and open writers at once. It misses other hosts' writes to a network
//! mount, so the scheduler also polls and compares [`Stamps`].

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::ioctl_fionread;
use serde::{Deserialize, Serialize};

use crate::compile::SourceFile;
use crate::parallel::lock;

/// File systems count time in steps of up to two seconds, so a file changed more recently than
/// this could change again and keep its stamp.
const CLOCK_STEP: Duration = Duration::from_secs(2);
/// How long after a write an unfinished last line is left unread.
const UNFINISHED_LINE_WAIT: Duration = Duration::from_millis(750);
/// How long a file must have stood still, so that it is not read half saved.
const STILL_FOR: Duration = Duration::from_millis(750);
/// The longest wait for a file to stand still.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The longest wait while a writer has the file open. A dump may pause between lines, or never
/// close it.
const LONGEST_WAIT_WHILE_OPEN: Duration = Duration::from_secs(60);
/// The size of an inotify event without a name.
const LEAST_EVENT_BYTES: u64 = 16;

/// The metadata by which a change to a file is noticed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub name: Arc<str>,
    pub size: u64,
    /// Device and inode.
    file: (u64, u64),
    modified: (i64, i64),
    /// The ctime, which no program can set back.
    changed: Duration,
    /// Whether the file had been unchanged for [`CLOCK_STEP`], so that any later change gives
    /// another stamp.
    #[serde(skip)]
    pub was_settled: bool,
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.size, self.file, self.modified, self.changed)
            == (&other.name, other.size, other.file, other.modified, other.changed)
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Stamp {
    fn take(SourceFile { path, name }: &SourceFile) -> Result<Self> {
        let taken_at = now();
        let file = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Ok(Self {
            name: name.clone(),
            size: file.size(),
            file: (file.dev(), file.ino()),
            modified: (file.mtime(), file.mtime_nsec()),
            changed,
            was_settled: changed + CLOCK_STEP < taken_at,
        })
    }

    /// Whether the file changed so recently that its writer may not be done.
    pub fn is_fresh(&self) -> bool {
        self.changed.abs_diff(now()) < UNFINISHED_LINE_WAIT
    }

    /// Whether the file is as it was, or looks as if something has been appended to it.
    pub fn may_extend(&self, before: &Self) -> bool {
        self == before || self.file == before.file && self.size > before.size
    }
}

/// The stamps of all files of a source, sorted by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamps(Arc<[Stamp]>);

impl Stamps {
    /// Lists the source's files in the order of their names, and stamps them.
    pub fn take(source: &Path) -> Result<(Vec<SourceFile>, Self)> {
        let mut files = SourceFile::all_in(source)?;
        files.sort_by(|one, other| one.name.cmp(&other.name));
        let stamps = files.iter().map(Stamp::take).collect::<Result<_>>()?;
        Ok((files, Self(stamps)))
    }

    /// Stamps the source's files. `None` if they cannot be listed.
    pub fn of(source: &Path) -> Option<Self> {
        Self::take(source).ok().map(|(_, stamps)| stamps)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.0.iter()
    }

    pub fn of_file(&self, name: &str) -> Option<&Stamp> {
        self.0.binary_search_by(|stamp| (*stamp.name).cmp(name)).ok().map(|at| &self.0[at])
    }

    pub fn file_count(&self) -> usize {
        self.0.len()
    }

    pub fn total_bytes(&self) -> u64 {
        self.iter().map(|stamp| stamp.size).sum()
    }

    /// Whether [`Stamp::may_extend`] holds for all files.
    pub fn may_extend(&self, before: &Self) -> bool {
        self.0.len() == before.0.len()
            && self.iter().zip(before.iter()).all(|(a, b)| a.may_extend(b))
    }
}

/// Recent writes to one list's files.
#[derive(Default)]
pub struct Activity {
    /// Whether there was an event after the files were last stamped.
    pub is_new: bool,
    /// The last write to each file of a directory, by name. The empty name stands for the whole
    /// source.
    writes: HashMap<OsString, Write>,
}

struct Write {
    at: Instant,
    is_open: bool,
}

impl Activity {
    fn note(&mut self, name: &OsStr, is_open: bool) {
        self.is_new = true;
        self.writes.insert(name.into(), Write { at: Instant::now(), is_open });
    }

    /// Forgets old writes, after the files were stamped. `is_unexplained` says that they had
    /// changed without an event, which counts as a write now.
    pub fn catch_up(&mut self, is_unexplained: bool) {
        self.writes.retain(|_, write| write.is_open || write.at.elapsed() < STILL_FOR);
        if is_unexplained && !self.is_new {
            let write = Write { at: Instant::now(), is_open: false };
            self.writes.entry(OsString::new()).or_insert(write).at = Instant::now();
        }
    }

    /// Whether the file may be half written, and has not been waited for long enough.
    pub fn must_wait_for(&self, file: &Path, waited: Duration) -> bool {
        let names = [OsStr::new(""), file.file_name().unwrap_or_default()];
        names.into_iter().filter_map(|name| self.writes.get(name)).any(|write| {
            write.is_open && waited < LONGEST_WAIT_WHILE_OPEN
                || write.at.elapsed() < STILL_FOR && waited < LONGEST_WAIT
        })
    }
}

/// The lists that want events, by inotify watch and file name. The empty name stands for all files
/// of the folder.
type Subscribers = HashMap<(i32, OsString), Vec<Weak<Mutex<Activity>>>>;

/// Passes inotify events to the lists that they concern. It does nothing if inotify is unavailable.
#[derive(Default)]
pub struct Watcher {
    inotify: Option<OwnedFd>,
    subscribers: Mutex<Subscribers>,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self { inotify, ..Self::default() }
    }

    /// Watches the source's path, the file that it links to, and a directory's files. Returns the
    /// path without links. It may wait for the file system.
    pub fn subscribe(&self, source: &Path, activity: &Arc<Mutex<Activity>>) -> Option<PathBuf> {
        let (inotify, activity) = (self.inotify.as_ref()?, Arc::downgrade(activity));
        let real = source.canonicalize().ok();
        let names = [Some(source), real.as_deref().filter(|real| *real != source)];
        let names = names.into_iter().flatten().filter_map(|it| it.parent().zip(it.file_name()));
        let events = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::ATTRIB
            | WatchFlags::EXCL_UNLINK
            | WatchFlags::ONLYDIR;
        for (folder, name) in names.chain([(source, OsStr::new(""))]) {
            let Ok(watch) = inotify::add_watch(inotify, folder, events) else { continue };
            let mut subscribers = lock(&self.subscribers);
            let known = subscribers.entry((watch, name.into())).or_default();
            known.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&activity));
            known.push(activity.clone());
        }
        real
    }

    /// Passes the pending events to their lists. It never waits.
    pub fn deliver(&self) {
        let Some(inotify) = &self.inotify else { return };
        let subscribers = lock(&self.subscribers);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        // Reads only the events that are waiting now, or a busy file in the folder would keep this
        // loop going.
        let mut left = ioctl_fionread(inotify).unwrap_or(0) / LEAST_EVENT_BYTES;
        while (left > 0 || !events.is_buffer_empty())
            && let Ok(event) = events.next()
        {
            left = left.saturating_sub(1);
            let (flags, whole) = (event.events(), OsStr::new(""));
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                for activity in subscribers.values().flatten().filter_map(Weak::upgrade) {
                    let mut activity = lock(&activity);
                    activity.writes.clear();
                    activity.note(whole, false);
                }
            }
            let name = event.file_name().map_or(whole, |name| OsStr::from_bytes(name.to_bytes()));
            // An editor's hidden swap file in a directory of lists is no change to them.
            let in_directory = (!name.as_bytes().starts_with(b".")).then_some((whole, name));
            for (key, noted_as) in in_directory.into_iter().chain([(name, whole)]) {
                let lists = subscribers.get(&(event.wd(), key.into())).into_iter().flatten();
                for activity in lists.filter_map(Weak::upgrade) {
                    match flags.contains(ReadFlags::ATTRIB) {
                        true => lock(&activity).is_new = true,
                        false => lock(&activity).note(noted_as, flags.contains(ReadFlags::MODIFY)),
                    }
                }
            }
        }
    }
}

/// The mount points, read without touching any of them.
pub struct Mounts(Vec<PathBuf>);

impl Mounts {
    pub fn read() -> Self {
        let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        let points = table.lines().filter_map(|line| line.split(' ').nth(1));
        Self(points.map(|point| point.replace("\\040", " ").into()).collect())
    }

    /// The mount point that `path` lies under.
    pub fn holding(&self, path: &Path) -> &Path {
        let above = self.0.iter().filter(|point| path.starts_with(point));
        above.max_by_key(|point| point.as_os_str().len()).map_or(Path::new("/"), |point| point)
    }
}
