//! Which bytes a table was made from, and whether its files still begin with them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::catalog::cache;
use crate::catalog::origin::with_versions;
use crate::catalog::watch::Stamp;
use crate::compile::SourceTally;
use crate::index::{Skips, Summary};
use crate::parallel;

const PIECE_BYTES: u64 = 128 << 10;
/// Fewer pieces are hashed on one thread, which is quicker than starting more.
const LEAST_PIECES_SHARED: usize = 16;

/// A hash of the start of a file, which can be extended at the cost of the new bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefixHash {
    pub length: u64,
    /// The sum of the hashes of the whole pieces. A sum lets all cores hash in any order.
    pieces: u64,
    /// The hash of the last [`PIECE_BYTES`] bytes.
    end: u64,
}

fn hash(file: &File, range: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<u64> {
    bytes.resize((range.end - range.start) as usize, 0);
    file.read_exact_at(bytes, range.start)?;
    Ok(xxh3_64_with_seed(bytes, range.start))
}

fn hash_end(file: &File, length: u64) -> io::Result<u64> {
    hash(file, length.saturating_sub(PIECE_BYTES)..length, &mut Vec::new())
}

impl PrefixHash {
    pub fn of(file: &File, length: u64) -> io::Result<Self> {
        Self::default().extended(file, length)
    }

    /// Extends the hash to `length` bytes, assuming that the bytes hashed so far are unchanged.
    pub fn extended(self, file: &File, length: u64) -> io::Result<Self> {
        let (first, sum) = (self.length / PIECE_BYTES, AtomicU64::new(self.pieces));
        let count = (length / PIECE_BYTES - first) as usize;
        let threads = if count < LEAST_PIECES_SHARED { 1 } else { parallel::cores() };
        parallel::for_each(threads, count, |bytes, piece| {
            let start = (first + piece as u64) * PIECE_BYTES;
            sum.fetch_add(hash(file, start..start + PIECE_BYTES, bytes)?, Relaxed);
            io::Result::Ok(())
        })?;
        Ok(Self { length, pieces: sum.into_inner(), end: hash_end(file, length)? })
    }

    /// Whether the hashed part of the file still ends in the same bytes. This is quick at any size,
    /// but notices an earlier edit only if that changed the length.
    pub fn ends_as_before(self, file: &File) -> bool {
        hash_end(file, self.length).is_ok_and(|end| end == self.end)
    }

    /// Whether the file still begins with the hashed bytes. It reads them all.
    pub fn is_start_of(self, file: &File) -> bool {
        self.ends_as_before(file) && Self::of(file, self.length).is_ok_and(|now| now == self)
    }
}

/// What a table holds of one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileExtent {
    pub name: Arc<str>,
    pub content: PrefixHash,
    /// What the parser counted in the file. `None` unless each file is one source of the table: a
    /// compiled index may be several.
    pub tally: Option<SourceTally>,
}

/// The [`Summary::origin`] of a local list. It is stored together with each change.
#[derive(Default, Serialize, Deserialize)]
pub struct LocalOrigin {
    /// The versions of the index format and the list reader.
    version: String,
    /// Sorted by name, which is the order in which they are compiled.
    pub files: Vec<FileExtent>,
}

impl LocalOrigin {
    pub fn new(mut files: Vec<FileExtent>) -> Self {
        files.sort_by(|one, other| one.name.cmp(&other.name));
        Self { version: with_versions(""), files }
    }

    /// Parses a table's origin. The result has no files if the table is not that of a local list.
    pub fn of(summary: &Summary) -> Self {
        serde_json::from_str(&summary.origin).unwrap_or_default()
    }

    /// Whether this release would compile the same bytes into the same entries.
    pub fn is_current(&self) -> bool {
        self.version == with_versions("")
    }

    /// The position of the named file, which its records hold as their source.
    pub fn number_of(&self, name: &str) -> Option<usize> {
        self.files.binary_search_by(|file| (*file.name).cmp(name)).ok()
    }

    pub fn file(&self, name: &str) -> Option<&FileExtent> {
        self.number_of(name).map(|number| &self.files[number])
    }

    pub fn problems(&self) -> Skips {
        SourceTally::problems_of(self.files.iter().filter_map(|file| file.tally.as_ref()))
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

/// The hashes of settled files, so that a file need not be read again while it keeps its stamp.
#[derive(Default)]
pub struct HashCache {
    known: HashMap<Arc<str>, (Stamp, PrefixHash)>,
    is_changed: bool,
}

impl HashCache {
    pub fn read(path: &Path) -> Self {
        let known = fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { known: known.unwrap_or_default(), is_changed: false }
    }

    pub fn knows(&self, stamp: &Stamp, content: PrefixHash) -> bool {
        self.known.get(&stamp.name).is_some_and(|known| (&known.0, known.1) == (stamp, content))
    }

    /// Records a hash that was made in full after the stamp was taken.
    pub fn note(&mut self, stamp: &Stamp, content: PrefixHash) {
        self.is_changed |= !self.knows(stamp, content);
        self.known.insert(stamp.name.clone(), (stamp.clone(), content));
    }

    /// Returns a copy to store if anything has changed, and forgets the files that `origin` does
    /// not name.
    pub fn take_changed(&mut self, origin: &LocalOrigin) -> Option<Self> {
        std::mem::take(&mut self.is_changed).then(|| {
            let named = origin.files.iter().filter_map(|file| self.known.remove_entry(&file.name));
            self.known = named.collect();
            Self { known: self.known.clone(), is_changed: false }
        })
    }

    /// Stores the hashes. If that fails, the files are only read again next time.
    pub fn write(&self, path: &Path) {
        _ = cache::write_json(path, &self.known);
    }
}
