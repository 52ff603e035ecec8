//! Replacing a file atomically: write under a draft name, sync, rename.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::file::if_found;

const SUFFIX: &str = ".draft";

/// A file that is being written. Dropped without [`Draft::commit`], it leaves nothing behind.
pub struct Draft {
    file: File,
    folder: PathBuf,
    /// The draft's path and the target's. `None` for an unnamed draft, and after the commit.
    names: Option<(PathBuf, PathBuf)>,
}

impl Draft {
    /// Starts a draft of `target`, and waits while another process has one. The draft's name is
    /// fixed, so a file that a killed process left is reused.
    pub fn replacing(target: &Path) -> io::Result<Self> {
        Self::named(target, "")
    }

    /// Starts a draft of `target` for a fold. Its name differs from that of [`Self::replacing`], so
    /// that a fold and a compile do not wait for each other.
    pub fn for_fold(target: &Path) -> io::Result<Self> {
        Self::named(target, ".fold")
    }

    fn named(target: &Path, kind: &str) -> io::Result<Self> {
        let target = std::path::absolute(target)?;
        let (Some(folder), Some(name)) = (target.parent(), target.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let path = folder.join(format!(".{}{kind}{SUFFIX}", name.display()));
        loop {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            file.lock()?;
            // The previous holder of the lock may have renamed or removed the file that we opened.
            if is_same_file(&path, &file)? {
                file.set_len(0)?;
                return Ok(Self {
                    file,
                    folder: folder.into(),
                    names: Some((path, target.clone())),
                });
            }
        }
    }

    /// Starts a temporary file, for an index that only this process will read.
    pub fn unnamed() -> io::Result<Self> {
        let folder = std::env::temp_dir();
        Ok(Self { file: tempfile::tempfile_in(&folder)?, folder, names: None })
    }

    /// Removes the file if it is a draft that no process is writing.
    pub fn remove_if_abandoned(path: &Path) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') && name.ends_with(SUFFIX) {
            let file = File::open(path)?;
            if file.try_lock().is_ok() && is_same_file(path, &file)? {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the draft will become a named file, which outlives this process.
    pub fn is_durable(&self) -> bool {
        self.names.is_some()
    }

    /// Syncs the draft, renames it to the target and syncs the folder.
    pub fn commit(mut self) -> io::Result<()> {
        let Some((path, target)) = &self.names else { return Ok(()) };
        self.file.sync_all()?;
        fs::rename(path, target)?;
        self.names = None;
        File::open(&self.folder)?.sync_all()
    }
}

/// Whether the path still leads to this open file.
pub(super) fn is_same_file(path: &Path, file: &File) -> io::Result<bool> {
    let opened = file.metadata()?;
    let named = if_found(fs::metadata(path))?;
    Ok(named.is_some_and(|named| (named.dev(), named.ino()) == (opened.dev(), opened.ino())))
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.names {
            _ = fs::remove_file(path);
        }
        // An open index shares this descriptor's lock, so closing would not release it.
        _ = self.file.unlock();
    }
}
