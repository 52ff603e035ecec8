//! Temporary files without a name, so that not even a killed process leaves anything behind.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::{io, thread};

use rustix::fs::{FallocateFlags, fallocate};

/// Extents are spread over this many files, because the kernel lets only one thread at a time write
/// to a file.
const FILES: usize = 8;
/// The most extents that may wait to be freed, which bounds the wasted disk space.
const MAX_QUEUED: usize = 256;

/// Each file, once it is created, and its reserved length.
type Files = [(OnceLock<File>, AtomicU64); FILES];

/// Disk space that is reserved and freed in extents.
pub struct Scratch {
    dir: PathBuf,
    files: Arc<Files>,
    reserved: AtomicUsize,
    /// The queue of the thread that frees extents.
    released: OnceLock<mpsc::SyncSender<Extent>>,
}

/// A range of one file.
#[derive(Clone, Copy)]
pub struct Extent {
    file: usize,
    offset: u64,
    pub capacity: usize,
}

impl Scratch {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            files: Default::default(),
            reserved: 0.into(),
            released: OnceLock::new(),
        }
    }

    /// Reserves an extent. What stays unwritten takes no disk space.
    pub fn reserve(&self, capacity: usize) -> Extent {
        let file = self.reserved.fetch_add(1, Relaxed) % FILES;
        Extent { file, offset: self.files[file].1.fetch_add(capacity as u64, Relaxed), capacity }
    }

    pub fn write(&self, extent: Extent, at: usize, bytes: &[u8]) -> io::Result<()> {
        let written = self.file(extent)?.write_all_at(bytes, extent.offset + at as u64);
        written.map_err(|error| self.with_context("write", error))
    }

    pub fn read(&self, extent: Extent, at: usize, bytes: &mut [u8]) -> io::Result<()> {
        let read = self.file(extent)?.read_exact_at(bytes, extent.offset + at as u64);
        read.map_err(|error| self.with_context("read", error))
    }

    /// Frees an extent in the background, so that its cached pages are never written to the disk.
    /// If the file system cannot punch holes, the space comes back when the file is closed.
    pub fn release(&self, extent: Extent) {
        let start_thread = || {
            let ((sender, released), files) = (mpsc::sync_channel(MAX_QUEUED), self.files.clone());
            _ = thread::Builder::new().spawn(move || punch_holes(&files, &released));
            sender
        };
        _ = self.released.get_or_init(start_thread).send(extent);
    }

    fn file(&self, extent: Extent) -> io::Result<&File> {
        let (place, _) = &self.files[extent.file];
        if let Some(file) = place.get() {
            return Ok(file);
        }
        let file =
            tempfile::tempfile_in(&self.dir).map_err(|error| self.with_context("create", error))?;
        Ok(place.get_or_init(|| file))
    }

    fn with_context(&self, verb: &str, error: io::Error) -> io::Error {
        let dir = self.dir.display();
        io::Error::new(error.kind(), format!("cannot {verb} a temporary file in {dir}: {error}"))
    }
}

/// Frees released extents, adjacent ones in one call. It runs on a thread of its own, since
/// punching a hole can wait for the disk.
fn punch_holes(files: &Files, released: &mpsc::Receiver<Extent>) {
    let end = |extent: &Extent| extent.offset + extent.capacity as u64;
    for first in released {
        let mut batch =
            Vec::from_iter([first].into_iter().chain(released.try_iter().take(MAX_QUEUED)));
        batch.sort_unstable_by_key(|extent| (extent.file, extent.offset));
        for run in batch.chunk_by(|one, next| (one.file, end(one)) == (next.file, next.offset)) {
            if let Some(file) = files[run[0].file].0.get() {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                _ = fallocate(file, flags, run[0].offset, end(&run[run.len() - 1]) - run[0].offset);
            }
        }
    }
}
