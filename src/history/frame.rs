//! Checksummed frames, and the sorted tables that are made of them. A damaged frame is skipped, so
//! it costs only what it held.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::file::if_found;

/// Begins every frame. Its last byte is the version of the format.
const MAGIC: &[u8; 4] = b"bgh1";
/// The magic, the payload's length and its checksum.
const HEAD_BYTES: usize = 16;
const PAGE_BYTES: usize = 4096;
const MAX_PAYLOAD_BYTES: usize = 16 << 20;
/// Begins the name of a file that is still being written.
pub const DRAFT_PREFIX: &str = "draft-";

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a vector takes any value");
}

pub fn put(payload: &[u8], out: &mut Vec<u8>) {
    out.extend(MAGIC);
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(xxh3_64(payload).to_le_bytes());
    out.extend_from_slice(payload);
}

/// The size of the frame that has this payload.
pub fn size(payload: &[u8]) -> usize {
    HEAD_BYTES + payload.len()
}

fn payload_length(bytes: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(*bytes.strip_prefix(MAGIC)?.first_chunk()?) as usize;
    (length <= MAX_PAYLOAD_BYTES).then_some(length)
}

fn payload_at_start(bytes: &[u8]) -> Option<&[u8]> {
    let payload = bytes.get(HEAD_BYTES..)?.get(..payload_length(bytes)?)?;
    (bytes[8..HEAD_BYTES] == xxh3_64(payload).to_le_bytes()).then_some(payload)
}

/// The offset and payload of each sound frame.
pub fn frames(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            if let Some(payload) = payload_at_start(&bytes[offset..]) {
                return Some((offset, payload)).inspect(|_| offset += size(payload));
            }
            offset += 1 + memchr::memmem::find(bytes.get(offset + 1..)?, MAGIC)?;
        }
    })
}

/// Reads the payload of the frame at `offset`. `None` if no sound frame is there.
pub fn read_at(file: &File, offset: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; HEAD_BYTES];
    file.read_exact_at(&mut bytes, offset).ok()?;
    bytes.resize(HEAD_BYTES + payload_length(&bytes)?, 0);
    file.read_exact_at(&mut bytes[HEAD_BYTES..], offset + HEAD_BYTES as u64).ok()?;
    payload_at_start(&bytes).map(Vec::from)
}

/// Replaces a file atomically, with mode 600.
pub fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().expect("it is in the history's folder");
    let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder)?;
    // Root may erase while no daemon runs, and the daemon must still be able to read the file.
    let owner = folder.metadata()?;
    if draft.as_file().metadata()?.uid() != owner.uid() {
        fchown(&draft, Some(owner.uid()), Some(owner.gid()))?;
    }
    let mut out = BufWriter::with_capacity(64 * PAGE_BYTES, draft);
    write(&mut out)?;
    let draft = out.into_inner()?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

/// A page of a table fails its checksum, or is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// An immutable file: a header, a copy of it, and pages of rows sorted by their first number. The
/// last page is never full, so that truncation is noticed.
pub struct SortedFile<Header, const N: usize> {
    /// `None` if both copies are damaged. No row can be read then.
    pub header: Option<Header>,
    file: File,
    start: u64,
    pub bytes: u64,
}

impl<Header: Serialize + DeserializeOwned, const N: usize> SortedFile<Header, N> {
    const PAGE_ROWS: usize = (PAGE_BYTES - HEAD_BYTES) / (8 * N);
    const STRIDE: u64 = (HEAD_BYTES + Self::PAGE_ROWS * 8 * N) as u64;

    pub fn write(
        path: &Path,
        header: &Header,
        rows: impl IntoIterator<Item = [u64; N]>,
    ) -> io::Result<()> {
        replace_file(path, |out| {
            let (mut payload, mut frame, mut rows) = (Vec::new(), Vec::new(), rows.into_iter());
            encode(header, &mut payload);
            put(&payload, &mut frame);
            out.write_all(&frame.repeat(2))?;
            loop {
                payload.clear();
                frame.clear();
                for row in rows.by_ref().take(Self::PAGE_ROWS) {
                    payload.extend_from_slice(row.map(u64::to_le_bytes).as_flattened());
                }
                put(&payload, &mut frame);
                out.write_all(&frame)?;
                if (frame.len() as u64) < Self::STRIDE {
                    return Ok(());
                }
            }
        })
    }

    /// Opens a table and reads its header. Returns `None` if there is no such file.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = if_found(File::open(path))? else { return Ok(None) };
        let copy = || {
            let mut start = Vec::new();
            (&file).take(MAX_PAYLOAD_BYTES as u64).read_to_end(&mut start).ok()?;
            let (offset, payload) = frames(&start).next()?;
            (offset == size(payload)).then(|| payload.to_vec())
        };
        let payload = read_at(&file, 0).or_else(copy);
        let header = payload.as_ref().and_then(|payload| postcard::from_bytes(payload).ok());
        let start = payload.map_or(0, |payload| 2 * size(&payload) as u64);
        Ok(Some(Self { header, start, bytes: file.metadata()?.len(), file }))
    }

    fn page_count(&self) -> u64 {
        self.bytes.saturating_sub(self.start) / Self::STRIDE + 1
    }

    fn page(&self, number: u64) -> Result<Vec<[u64; N]>, Damaged> {
        self.header.as_ref().ok_or(Damaged)?;
        let payload = read_at(&self.file, self.start + number * Self::STRIDE).ok_or(Damaged)?;
        let (words, _) = payload.as_chunks::<8>();
        Ok(words.as_chunks::<N>().0.iter().map(|row| row.map(u64::from_le_bytes)).collect())
    }

    /// Every sound row. `is_damaged` is set if some are missing.
    pub fn rows(&self, is_damaged: &mut bool) -> impl Iterator<Item = [u64; N]> {
        (0..self.page_count())
            .flat_map(|number| self.page(number).inspect_err(|_| *is_damaged = true))
            .flatten()
    }

    /// The rows whose first number is in the range.
    pub fn find(&self, range: RangeInclusive<u64>) -> Result<Vec<[u64; N]>, Damaged> {
        let (mut low, mut high) = (0, self.page_count() - 1);
        while low < high {
            let middle = low.midpoint(high);
            match self.page(middle)?.last() {
                Some(last) if last[0] < *range.start() => low = middle + 1,
                _ => high = middle,
            }
        }
        let mut found = Vec::new();
        for number in low..self.page_count() {
            let page = self.page(number)?;
            found.extend(page.iter().filter(|row| range.contains(&row[0])));
            if page.last().is_some_and(|last| last[0] > *range.end()) {
                break;
            }
        }
        Ok(found)
    }
}
