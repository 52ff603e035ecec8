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

use crate::catalog::cache::{self, Cache};
use crate::catalog::watch::Stamp;
use crate::compile::SourceTally;
use crate::index::{Skips, Summary};
use crate::parallel;

const PIECE_BYTES: u64 = 128 << 10;
/// Fewer are hashed sooner than a thread starts.
const LEAST_PIECES_SHARED: usize = 16;

/// A hash of the start of a file, which can be extended at the cost of the new bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefixHash {
    pub length: u64,
    /// The sum of the hashes of its whole pieces, so that all cores can help.
    pieces: u64,
    /// The hash of its last bytes, as many as a piece has.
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

    /// That of a longer start, if the file still begins with this.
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

    /// Quick at any size. Of the edits further up, it notices those that change the length.
    pub fn ends_as_before(self, file: &File) -> bool {
        hash_end(file, self.length).is_ok_and(|end| end == self.end)
    }

    pub fn is_start_of(self, file: &File) -> bool {
        self.ends_as_before(file) && Self::of(file, self.length).is_ok_and(|now| now == self)
    }
}

/// What a table holds of one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileExtent {
    pub name: Arc<str>,
    pub content: PrefixHash,
    /// Nothing unless each of the files is one source of the table, as an index need not be.
    pub tally: Option<SourceTally>,
}

/// The [`Summary::origin`] of a local list. It is stored together with each change.
#[derive(Default, Serialize, Deserialize)]
pub struct LocalOrigin {
    /// Of the way in which lists are compiled.
    version: String,
    /// In the order of their names, in which they are compiled.
    pub files: Vec<FileExtent>,
}

impl LocalOrigin {
    pub fn new(mut files: Vec<FileExtent>) -> Self {
        files.sort_by(|one, other| one.name.cmp(&other.name));
        Self { version: Cache::origin(""), files }
    }

    /// With no files if it is that of another kind of table.
    pub fn of(summary: &Summary) -> Self {
        serde_json::from_str(&summary.origin).unwrap_or_default()
    }

    /// Whether this release would make the same of the same bytes.
    pub fn is_current(&self) -> bool {
        self.version == Cache::origin("")
    }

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

/// The contents of files that had stood still, so that they need not be read while they keep
/// their stamps.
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

    /// For a content that was hashed in full after the stamp was taken.
    pub fn note(&mut self, stamp: &Stamp, content: PrefixHash) {
        self.is_changed |= !self.knows(stamp, content);
        self.known.insert(stamp.name.clone(), (stamp.clone(), content));
    }

    /// The copy to store, if it has changed. It forgets the files that the origin does not name.
    pub fn take_changed(&mut self, origin: &LocalOrigin) -> Option<Self> {
        std::mem::take(&mut self.is_changed).then(|| {
            let named = origin.files.iter().filter_map(|file| self.known.remove_entry(&file.name));
            self.known = named.collect();
            Self { known: self.known.clone(), is_changed: false }
        })
    }

    /// If this fails, the files are merely read again next time.
    pub fn write(&self, path: &Path) {
        _ = cache::write_json(path, &self.known);
    }
}
