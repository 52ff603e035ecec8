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

use super::format::{self, Contents, End, Fault, HEADER_BYTES, Header};
use super::state::{Commit, State};
use super::{LiveError, Repair, format_1};

const FILES: [&str; 2] = ["live.store", "live.snapshot"];
const DRAFTS: [&str; 2] = [".live.store.draft", ".live.snapshot.draft"];
/// The last file that was put out of use and may hold something that the store does not.
const ASIDE: &str = "live.aside";
/// Every reader replays the appended commits, so the files are written anew past this.
const MAX_COMMIT_BYTES: u64 = 128 << 10;
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PERIOD: Duration = Duration::from_millis(20);

/// Changes when anybody else replaces a file or writes to it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId([u64; 3], [i64; 2]);

impl From<Metadata> for FileId {
    fn from(file: Metadata) -> Self {
        Self([file.dev(), file.ino(), file.len()], [file.mtime(), file.mtime_nsec()])
    }
}

/// The latest state in a folder.
#[derive(Default)]
pub struct Found {
    pub state: State,
    pub repair: Option<Repair>,
    /// If both files hold just this state.
    end: Option<End>,
    /// A file that may hold what this state does not.
    superseded: Option<&'static str>,
}

fn open(folder: &Path, name: &str) -> Result<File, Fault> {
    File::open(folder.join(name)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Fault::Missing,
        _ => error.into(),
    })
}

fn read_file(folder: &Path, name: &str) -> Result<Contents, Fault> {
    let file = open(folder, name)?;
    // A commit may come between this and the header. The other file is then whole.
    let length = file.metadata()?.len();
    format::read(BufReader::with_capacity(1 << 18, file), length)
}

/// The generation that a file claims to have.
fn claimed(folder: &Path, name: &str) -> u64 {
    open(folder, name).and_then(|mut file| Header::read(&mut file)).map_or(0, |it| it.generation)
}

/// What the two files hold between them, if they are damaged in different places.
fn read_spliced(folder: &Path) -> Result<Contents, Fault> {
    let mut names = FILES;
    names.sort_by_cached_key(|name| Reverse(claimed(folder, name)));
    let [one, other] = names.map(|name| fs::read(folder.join(name)));
    let bytes = format::spliced([&one?, &other?]);
    format::read(&bytes[..], bytes.len() as u64)
}

/// Whether the folder holds any file of a store.
pub fn exists(folder: &Path) -> bool {
    FILES.iter().chain([&format_1::FILE_NAME]).any(|name| folder.join(name).exists())
}

/// For a reader beside the writer. Nothing if there is no store.
pub fn read(folder: &Path) -> Result<Option<Found>, LiveError> {
    let least = claimed(folder, FILES[1]);
    match read_file(folder, FILES[0]) {
        Ok(Contents { state, is_whole: true, .. }) if state.meta.generation >= least => {
            Ok(Some(Found { state, ..Found::default() }))
        }
        _ => read_both(folder),
    }
}

fn read_both(folder: &Path) -> Result<Option<Found>, LiveError> {
    let latest = FILES.map(|name| claimed(folder, name)).into_iter().max().unwrap_or(0);
    let files = FILES.map(|name| read_file(folder, name));
    let rank = |file: &Result<Contents, Fault>| {
        file.as_ref().ok().map(|it| (it.state.meta.generation, it.is_whole))
    };
    let best = usize::from(rank(&files[1]) > rank(&files[0]));
    let (mut faults, mut superseded) = (Vec::new(), None);
    for (name, file) in FILES.into_iter().zip(&files) {
        match file {
            Err(Fault::Format(version)) => return Err(LiveError::Format(*version)),
            Err(fault) => faults.push(format!("{name} {fault}")),
            Ok(contents) if !contents.is_whole => faults.push(format!("{name} {}", Fault::Damaged)),
            // The snapshot is written second, so only it can lag after a crash.
            Ok(_) if name == FILES[0] && best == 1 => {
                faults.push(format!("{name} is older than {}", FILES[1]));
                superseded = Some(name);
            }
            Ok(_) => {}
        }
    }
    let end = match &files {
        [Err(Fault::Missing), Err(Fault::Missing)] => {
            let (state, superseded) = (format_1::read(folder)?, Some(format_1::FILE_NAME));
            return Ok(state.map(|state| Found { state, superseded, ..Found::default() }));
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
    let Ok(Contents { state, is_whole, .. }) = chosen else {
        return Err(LiveError::Unreadable(format!("in {}, {cause}", folder.display())));
    };
    let is_complete = is_whole && state.meta.generation >= latest;
    let repair = Repair::new(cause, source, state.meta.committed_at, is_complete);
    let superseded = superseded.or((!is_complete).then_some(FILES[0]));
    Ok(Some(Found { state, repair: (!faults.is_empty()).then_some(repair), end, superseded }))
}

/// The one writer of a state directory's store. Other processes may read beside it.
pub struct Store {
    folder: PathBuf,
    /// The folder itself, since a file to lock could be deleted.
    lock: File,
    /// How the files were left, unless they have to be written anew.
    written: Option<(End, [FileId; 2])>,
    superseded: Option<&'static str>,
}

/// What stands in the place of the files that the writer left.
pub struct Interference {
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

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    })
}

impl Drop for Store {
    /// Closing is not enough while a child that is being started still shares the descriptor.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}

impl Store {
    /// Verifies both files whole, and writes nothing.
    pub fn open(folder: &Path) -> Result<(Self, State, Option<Repair>), LiveError> {
        let lock = lock_folder(folder)?;
        let mut store = Self { folder: folder.into(), lock, written: None, superseded: None };
        let ids = store.ids();
        let Found { state, repair, end, superseded } = read_both(folder)?.unwrap_or_default();
        (store.written, store.superseded) = (end.zip(ids), superseded);
        Ok((store, state, repair))
    }

    /// A store that an earlier version has written since the one that is open.
    pub fn format_1_beside(&mut self) -> Option<State> {
        let state = self.superseded.is_none().then(|| format_1::read(&self.folder).ok())???;
        (self.written, self.superseded) = (None, Some(format_1::FILE_NAME));
        Some(state)
    }

    fn ids(&self) -> Option<[FileId; 2]> {
        let [one, other] = FILES.map(|name| fs::symlink_metadata(self.folder.join(name)).ok());
        Some([one?.into(), other?.into()])
    }

    /// Whether the files are as they were left. It reads neither.
    pub fn is_untouched(&self) -> bool {
        self.written.is_some_and(|(_, ids)| self.ids() == Some(ids))
    }

    /// Reads both files. Unless they hold this state, the next commit writes them anew.
    pub fn verify(&mut self, state: &State) -> Result<Option<Interference>, LiveError> {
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
        Ok(Some(Interference { foreign, cause }))
    }

    /// Makes `next`, to which the commit leads, durable in both files. With `is_purge`, no byte of
    /// an earlier state stays in the folder.
    pub fn commit(&mut self, commit: &Commit, next: &State, is_purge: bool) -> io::Result<()> {
        let updates = commit.updates.iter().flatten();
        let size: usize =
            updates.map(|(key, new)| key.len() + new.as_ref().map_or(0, String::len)).sum();
        let has_room = |end: &End| end.commit_bytes + size as u64 <= MAX_COMMIT_BYTES;
        match self.written.filter(|(end, _)| has_room(end) && !is_purge) {
            Some((end, ids)) => self.append(commit, end, ids),
            None => {
                let written = self.write_anew(next);
                DRAFTS.iter().for_each(|name| _ = fs::remove_file(self.folder.join(name)));
                written
            }
        }
    }

    fn append(&mut self, commit: &Commit, end: End, ids: [FileId; 2]) -> io::Result<()> {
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

    fn write_anew(&mut self, state: &State) -> io::Result<()> {
        let path = |name| self.folder.join(name);
        let (end, first) = self.write_draft(&path(DRAFTS[0]), state)?;
        let (_, second) = self.write_draft(&path(DRAFTS[1]), state)?;
        // No other copy may outlive an erasure.
        let keeps_copies = state.erasures.latest().is_none();
        if !keeps_copies || self.superseded.is_some() {
            remove_if_there(&path(ASIDE))?;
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
            remove_if_there(&path(format_1::FILE_NAME))?;
        }
        (self.written, self.superseded) = (Some((end, [first, second])), None);
        Ok(())
    }

    /// The file belongs to the owner of the folder: root may add an entry for a daemon that runs
    /// as another user.
    fn write_draft(&self, path: &Path, state: &State) -> io::Result<(End, FileId)> {
        remove_if_there(path)?;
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

/// Tries again while another process has the store open.
pub fn patiently<T>(attempt: impl Fn() -> Result<T, LiveError>) -> Result<T, LiveError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(LiveError::Busy) if Instant::now() < deadline => std::thread::sleep(RETRY_PERIOD),
            result => return result,
        }
    }
}
