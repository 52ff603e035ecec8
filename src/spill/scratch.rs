//! A temporary file without a name, so that not even a killed process leaves anything behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Scratch {
    dir: PathBuf,
    file: OnceLock<File>,
    end: AtomicU64,
}

impl Scratch {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    /// The offset of a stretch for the caller alone. What stays unwritten takes no disk space.
    pub fn reserve(&self, bytes: usize) -> u64 {
        self.end.fetch_add(bytes as u64, Relaxed)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file()?.write_all_at(bytes, offset).map_err(|error| self.explain("write", error))
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(bytes, offset).map_err(|error| self.explain("read", error))
    }

    /// Frees a stretch, so that pages still in the cache are never written to the disk. Where the
    /// file system cannot, the space comes back when the file is closed.
    pub fn release(&self, offset: u64, bytes: usize) {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.file.get() {
            use rustix::fs::{FallocateFlags, fallocate};
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(file, flags, offset, bytes as u64);
        }
    }

    fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file =
            tempfile::tempfile_in(&self.dir).map_err(|error| self.explain("create", error))?;
        Ok(self.file.get_or_init(|| file))
    }

    fn explain(&self, verb: &str, error: io::Error) -> io::Error {
        let dir = self.dir.display();
        io::Error::new(error.kind(), format!("cannot {verb} a temporary file in {dir}: {error}"))
    }
}
