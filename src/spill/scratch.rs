//! Temporary files without a name, so that not even a killed process leaves anything behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate};

/// The kernel lets one thread at a time write to a file.
const FILES: usize = 8;

pub struct Scratch {
    dir: PathBuf,
    /// Each with its length.
    files: [(OnceLock<File>, AtomicU64); FILES],
    reserved: AtomicUsize,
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
        Self { dir: dir.to_owned(), files: Default::default(), reserved: 0.into() }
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
        if let Ok(file) = self.file(stretch) {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(file, flags, stretch.offset, stretch.capacity as u64);
        }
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
