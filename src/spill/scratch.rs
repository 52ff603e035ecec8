//! Temporary files without a name, so that not even a killed process leaves anything behind.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::{io, thread};

use rustix::fs::{FallocateFlags, fallocate};

/// The kernel lets one thread at a time write to a file.
const FILES: usize = 8;
/// Bounds the disk space that is no longer needed and not yet freed.
const MAX_UNSWEPT: usize = 256;

/// Each with its length.
type Files = [(OnceLock<File>, AtomicU64); FILES];

pub struct Scratch {
    dir: PathBuf,
    files: Arc<Files>,
    reserved: AtomicUsize,
    sweeper: OnceLock<mpsc::SyncSender<Stretch>>,
}

/// A part of one file.
#[derive(Clone, Copy)]
pub struct Stretch {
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
            sweeper: OnceLock::new(),
        }
    }

    /// For the caller alone. What stays unwritten takes no disk space.
    pub fn reserve(&self, capacity: usize) -> Stretch {
        let file = self.reserved.fetch_add(1, Relaxed) % FILES;
        Stretch { file, offset: self.files[file].1.fetch_add(capacity as u64, Relaxed), capacity }
    }

    pub fn write(&self, stretch: Stretch, at: usize, bytes: &[u8]) -> io::Result<()> {
        let written = self.file(stretch)?.write_all_at(bytes, stretch.offset + at as u64);
        written.map_err(|error| self.explain("write", error))
    }

    pub fn read(&self, stretch: Stretch, at: usize, bytes: &mut [u8]) -> io::Result<()> {
        let read = self.file(stretch)?.read_exact_at(bytes, stretch.offset + at as u64);
        read.map_err(|error| self.explain("read", error))
    }

    /// Frees a stretch, so that pages still in the cache are never written to the disk. Where the
    /// file system cannot, the space comes back when the file is closed.
    pub fn release(&self, stretch: Stretch) {
        let start_sweeper = || {
            let ((sender, released), files) = (mpsc::sync_channel(MAX_UNSWEPT), self.files.clone());
            _ = thread::Builder::new().spawn(move || sweep(&files, &released));
            sender
        };
        _ = self.sweeper.get_or_init(start_sweeper).send(stretch);
    }

    fn file(&self, stretch: Stretch) -> io::Result<&File> {
        let (place, _) = &self.files[stretch.file];
        if let Some(file) = place.get() {
            return Ok(file);
        }
        let file =
            tempfile::tempfile_in(&self.dir).map_err(|error| self.explain("create", error))?;
        Ok(place.get_or_init(|| file))
    }

    fn explain(&self, verb: &str, error: io::Error) -> io::Error {
        let dir = self.dir.display();
        io::Error::new(error.kind(), format!("cannot {verb} a temporary file in {dir}: {error}"))
    }
}

/// Punching a hole can wait for the disk, so it has a thread of its own and joins neighbours.
fn sweep(files: &Files, released: &mpsc::Receiver<Stretch>) {
    let end = |stretch: &Stretch| stretch.offset + stretch.capacity as u64;
    for first in released {
        let mut batch =
            Vec::from_iter([first].into_iter().chain(released.try_iter().take(MAX_UNSWEPT)));
        batch.sort_unstable_by_key(|stretch| (stretch.file, stretch.offset));
        for run in batch.chunk_by(|one, next| (one.file, end(one)) == (next.file, next.offset)) {
            if let Some(file) = files[run[0].file].0.get() {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                _ = fallocate(file, flags, run[0].offset, end(&run[run.len() - 1]) - run[0].offset);
            }
        }
    }
}
