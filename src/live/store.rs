//! The two files that hold the live entries: the store, and a snapshot with the same bytes.
//!
//! A file is only appended to or replaced whole, so a copy taken at any time holds a state that
//! once was. A commit goes to one file after the other, so a crash can tear only one of them.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::error::{LiveError, OpenError};
use super::format::{self, FramesEnd, HEADER_BYTES, Header, ReadError, StoreFile};
use super::format_1;
use super::state::{Commit, State};
use super::status::Repair;
use crate::file::if_found;

const FILES: [&str; 2] = ["live.store", "live.snapshot"];
const DRAFTS: [&str; 2] = [".live.store.draft", ".live.snapshot.draft"];
/// The name under which a replaced file is kept if it may hold something that the store does not.
const ASIDE: &str = "live.aside";
/// The most bytes of appended commits. Every reader replays them, so past this the files are
/// rewritten.
const MAX_COMMIT_BYTES: u64 = 128 << 10;
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PERIOD: Duration = Duration::from_millis(20);

/// Device, inode, size and mtime. It changes when anybody else replaces a file or writes to it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId([u64; 3], [i64; 2]);

impl From<Metadata> for FileId {
    fn from(file: Metadata) -> Self {
        Self([file.dev(), file.ino(), file.len()], [file.mtime(), file.mtime_nsec()])
    }
}

/// The latest state that could be read from a folder.
#[derive(Default)]
pub struct Recovered {
    pub state: State,
    pub repair: Option<Repair>,
    /// Where to append, if both files hold exactly this state.
    end: Option<FramesEnd>,
    /// A file that may hold what this state does not.
    superseded: Option<&'static str>,
}

fn open(folder: &Path, name: &str) -> Result<File, ReadError> {
    File::open(folder.join(name)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ReadError::Missing,
        _ => error.into(),
    })
}

fn read_file(folder: &Path, name: &str) -> Result<StoreFile, ReadError> {
    let file = open(folder, name)?;
    // A commit may come between this and the header. The other file is then whole.
    let length = file.metadata()?.len();
    format::read(BufReader::with_capacity(1 << 18, file), length)
}

/// The generation in a file's header, or 0 if that cannot be read.
fn header_generation(folder: &Path, name: &str) -> u64 {
    open(folder, name).and_then(|mut file| Header::read(&mut file)).map_or(0, |it| it.generation)
}

/// Combines the intact parts of both files, for when they are damaged in different places.
fn read_spliced(folder: &Path) -> Result<StoreFile, ReadError> {
    let mut names = FILES;
    names.sort_by_cached_key(|name| Reverse(header_generation(folder, name)));
    let [one, other] = names.map(|name| fs::read(folder.join(name)));
    let bytes = format::spliced([&one?, &other?]);
    format::read(&bytes[..], bytes.len() as u64)
}

/// Whether the folder holds any file of a store.
pub fn exists(folder: &Path) -> bool {
    FILES.iter().chain([&format_1::FILE_NAME]).any(|name| folder.join(name).exists())
}

/// Reads the store without its lock, while a writer may be at work. Returns `None` if there is
/// none.
pub fn read(folder: &Path) -> Result<Option<Recovered>, LiveError> {
    let least = header_generation(folder, FILES[1]);
    match read_file(folder, FILES[0]) {
        Ok(StoreFile { state, is_whole: true, .. }) if state.meta.generation >= least => {
            Ok(Some(Recovered { state, ..Recovered::default() }))
        }
        _ => read_both(folder),
    }
}

/// Reads both files and picks the later intact state, noting any repair that this implies.
fn read_both(folder: &Path) -> Result<Option<Recovered>, LiveError> {
    let latest = FILES.map(|name| header_generation(folder, name)).into_iter().max().unwrap_or(0);
    let files = FILES.map(|name| read_file(folder, name));
    let rank = |file: &Result<StoreFile, ReadError>| {
        file.as_ref().ok().map(|it| (it.state.meta.generation, it.is_whole))
    };
    let best = usize::from(rank(&files[1]) > rank(&files[0]));
    let (mut faults, mut superseded) = (Vec::new(), None);
    for (name, file) in FILES.into_iter().zip(&files) {
        match file {
            Err(ReadError::Format(version)) => return Err(LiveError::Format(*version)),
            Err(fault) => faults.push(format!("{name} {fault}")),
            Ok(contents) if !contents.is_whole => {
                faults.push(format!("{name} {}", ReadError::Damaged))
            }
            // The snapshot is written second, so only it can lag after a crash.
            Ok(_) if name == FILES[0] && best == 1 => {
                faults.push(format!("{name} is older than {}", FILES[1]));
                superseded = Some(name);
            }
            Ok(_) => {}
        }
    }
    let end = match &files {
        [Err(ReadError::Missing), Err(ReadError::Missing)] => {
            let (state, superseded) = (format_1::read(folder)?, Some(format_1::FILE_NAME));
            return Ok(state.map(|state| Recovered { state, superseded, ..Recovered::default() }));
        }
        [Ok(one), Ok(other)] if faults.is_empty() && one.end == other.end => Some(one.end),
        _ => None,
    };
    let cause = faults.join(" and ");
    let [store, snapshot] = files;
    let (mut chosen, mut source) = (if best == 0 { store } else { snapshot }, FILES[best]);
    if !chosen.as_ref().is_ok_and(|it| it.is_whole && it.state.meta.generation >= latest) {
        let spliced = read_spliced(folder);
        if rank(&spliced) > rank(&chosen) {
            (chosen, source) = (spliced, "the sound parts of both files");
        }
    }
    let Ok(StoreFile { state, is_whole, .. }) = chosen else {
        return Err(OpenError::Damaged { folder: folder.into(), faults: cause }.into());
    };
    let is_complete = is_whole && state.meta.generation >= latest;
    let repair = Repair::new(cause, source, state.meta.committed_at, is_complete);
    let superseded = superseded.or((!is_complete).then_some(FILES[0]));
    Ok(Some(Recovered { state, repair: (!faults.is_empty()).then_some(repair), end, superseded }))
}

/// The one writer of a state directory's store. Other processes may read beside it.
pub struct Store {
    folder: PathBuf,
    /// The locked folder. A lock file would not do, since it could be deleted.
    lock: File,
    /// The end and the ids of the files after our last write. `None` means that they must be
    /// rewritten.
    written: Option<(FramesEnd, [FileId; 2])>,
    superseded: Option<&'static str>,
}

/// A report that somebody else has deleted, replaced or damaged the files.
pub struct OutsideChange {
    /// The store that somebody else has put there.
    pub foreign: Option<State>,
    pub cause: String,
}

fn lock_folder(folder: &Path) -> Result<File, LiveError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(LiveError::Busy),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

impl Drop for Store {
    /// Unlocks the folder. Closing it is not enough while a child that is being started still
    /// shares the descriptor.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}

impl Store {
    /// Locks a folder that holds no store. The first commit creates the files.
    pub fn empty(folder: &Path) -> Result<Self, LiveError> {
        let lock = lock_folder(folder)?;
        Ok(Self { folder: folder.into(), lock, written: None, superseded: None })
    }

    /// Locks the folder, and reads and verifies both files. It writes nothing.
    pub fn open(folder: &Path) -> Result<(Self, State, Option<Repair>), LiveError> {
        let mut store = Self::empty(folder)?;
        let ids = store.ids();
        let Recovered { state, repair, end, superseded } = read_both(folder)?.unwrap_or_default();
        (store.written, store.superseded) = (end.zip(ids), superseded);
        Ok((store, state, repair))
    }

    /// Reads the store of version 0.3, if that version has been run since the open one was made.
    pub fn format_1_beside(&mut self) -> Option<State> {
        if self.superseded.is_some() {
            return None;
        }
        let state = format_1::read(&self.folder).ok().flatten()?;
        (self.written, self.superseded) = (None, Some(format_1::FILE_NAME));
        Some(state)
    }

    fn ids(&self) -> Option<[FileId; 2]> {
        let [one, other] = FILES.map(|name| fs::symlink_metadata(self.folder.join(name)).ok());
        Some([one?.into(), other?.into()])
    }

    /// Whether the files' metadata is as our last write left it. This reads neither file.
    pub fn is_untouched(&self) -> bool {
        self.written.is_some_and(|(_, ids)| self.ids() == Some(ids))
    }

    /// Reads both files and reports any outside change. Unless they hold `state`, the next commit
    /// rewrites them.
    pub fn verify(&mut self, state: &State) -> Result<Option<OutsideChange>, LiveError> {
        let inode = |folder: Metadata| (folder.dev(), folder.ino());
        let has_moved =
            self.folder.metadata().map(inode).ok() != Some(inode(self.lock.metadata()?));
        if has_moved {
            self.lock = lock_folder(&self.folder)?;
        } else if self.written.is_none() {
            return Ok(None);
        }
        let ids = self.ids();
        self.written = None;
        let (foreign, cause) = match read_both(&self.folder) {
            Ok(Some(found)) if found.state.meta == state.meta => {
                (self.written, self.superseded) = (found.end.zip(ids), found.superseded);
                let Some(repair) = found.repair else { return Ok(None) };
                (None, repair.cause)
            }
            Ok(Some(found)) => {
                self.superseded = found.superseded.or(Some(FILES[0]));
                let cause = found.repair.map(|repair| repair.cause);
                (Some(found.state), cause.unwrap_or_else(|| "its files were replaced".into()))
            }
            Ok(None) => (None, "its files were deleted".into()),
            Err(error) => (None, error.cause()),
        };
        Ok(Some(OutsideChange { foreign, cause }))
    }

    /// Makes the commit, which leads to `next`, durable in both files. With `is_purge`, no byte of
    /// an earlier state stays in the folder.
    pub fn commit(&mut self, commit: &Commit, next: &State, is_purge: bool) -> io::Result<()> {
        let updates = commit.updates.iter().flatten();
        let size: usize =
            updates.map(|(key, new)| key.len() + new.as_ref().map_or(0, String::len)).sum();
        let has_room = |end: &FramesEnd| end.commit_bytes + size as u64 <= MAX_COMMIT_BYTES;
        match self.written.filter(|(end, _)| has_room(end) && !is_purge) {
            Some((end, ids)) => self.append(commit, end, ids),
            None => {
                let written = self.rewrite(next);
                DRAFTS.iter().for_each(|name| _ = fs::remove_file(self.folder.join(name)));
                written
            }
        }
    }

    /// Appends the commit to both files, and takes it back from both if either write fails.
    fn append(&mut self, commit: &Commit, end: FramesEnd, ids: [FileId; 2]) -> io::Result<()> {
        let open = |file: usize| {
            // Root must not write where a link of the daemon's user points.
            let mut options = File::options();
            options.write(true).custom_flags(libc::O_NOFOLLOW);
            let opened = options.open(self.folder.join(FILES[file]))?;
            match FileId::from(opened.metadata()?) == ids[file] {
                true => Ok(opened),
                false => Err(io::Error::other("its file was replaced just now; try again")),
            }
        };
        let (files, mut frame) = ([open(0)?, open(1)?], Vec::new());
        let next = end.write_commit(&mut frame, commit)?;
        let seal = |file: &File, length, generation| {
            file.write_all_at(&Header { length, generation }.to_bytes(), 0)?;
            file.set_len(length)?;
            file.sync_data()
        };
        let generation = commit.meta.generation;
        let result = files.iter().try_for_each(|file| {
            file.write_all_at(&frame, end.length)?;
            seal(file, next.length, generation)
        });
        self.written = None;
        let take_back = |file| seal(file, end.length, generation - 1);
        if result.is_ok() || files.iter().try_for_each(take_back).is_ok() {
            let ids = [files[0].metadata()?.into(), files[1].metadata()?.into()];
            self.written = Some((if result.is_ok() { next } else { end }, ids));
        }
        result
    }

    /// Replaces both files with new ones that hold `state`.
    fn rewrite(&mut self, state: &State) -> io::Result<()> {
        let path = |name| self.folder.join(name);
        let (end, first) = self.write_draft(&path(DRAFTS[0]), state)?;
        let (_, second) = self.write_draft(&path(DRAFTS[1]), state)?;
        // No other copy may outlive an erasure.
        let keeps_copies = state.erasures.latest().is_none();
        if !keeps_copies || self.superseded.is_some() {
            if_found(fs::remove_file(path(ASIDE)))?;
        }
        if let Some(name) = self.superseded.filter(|_| keeps_copies) {
            _ = fs::hard_link(path(name), path(ASIDE));
        }
        self.written = None;
        DRAFTS
            .into_iter()
            .zip(FILES)
            .try_for_each(|(from, to)| fs::rename(path(from), path(to)))?;
        self.lock.sync_all()?;
        if !keeps_copies || self.superseded == Some(format_1::FILE_NAME) {
            if_found(fs::remove_file(path(format_1::FILE_NAME)))?;
        }
        (self.written, self.superseded) = (Some((end, [first, second])), None);
        Ok(())
    }

    /// Writes and syncs a new file. It is given to the owner of the folder, since root may add an
    /// entry for a daemon that runs as another user.
    fn write_draft(&self, path: &Path, state: &State) -> io::Result<(FramesEnd, FileId)> {
        if_found(fs::remove_file(path))?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        if rustix::process::geteuid().is_root() {
            let folder = self.lock.metadata()?;
            fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
        }
        let mut out = BufWriter::with_capacity(1 << 18, &file);
        out.write_all(&[0; HEADER_BYTES])?;
        let end = format::write_state(&mut out, state)?;
        out.flush()?;
        let header = Header { length: end.length, generation: state.meta.generation };
        file.write_all_at(&header.to_bytes(), 0)?;
        file.sync_all()?;
        Ok((end, file.metadata()?.into()))
    }
}

/// Repeats `attempt`, for up to a minute, while another process has the store open.
pub fn retry_while_busy<T>(attempt: impl Fn() -> Result<T, LiveError>) -> Result<T, LiveError> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match attempt() {
            Err(LiveError::Busy) if Instant::now() < deadline => std::thread::sleep(RETRY_PERIOD),
            result => return result,
        }
    }
}
