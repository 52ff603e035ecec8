//! The layout of an index file: a header, typed and checksummed sections, and a table of those.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind::NotSeekable, ErrorKind::UnexpectedEof};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::IndexError;
use super::error::{Damage, Unsupported};
use crate::address::CANONICAL_VERSION;
use crate::parallel::lock;
use crate::spill::pages;

/// The latest format. An index is written in the oldest format that can hold it, so that older
/// releases read a list of senders, and refuse one whose other fields they would take for senders.
pub const FORMAT_VERSION: u32 = 3;
const MAGIC: [u8; 8] = *b"\x89BLMGT\r\n";
const HEADER_BYTES: usize = 56;
const ROW_BYTES: usize = 32;
const MAX_SECTIONS: u32 = 1 << 16;
pub const MAX_PART_BITS: u32 = 8;

/// Whether a file starts as an index does.
pub fn is_index(file: &File) -> io::Result<bool> {
    let mut start = [0; MAGIC.len()];
    match file.read_exact_at(&mut start, 0) {
        Err(error) if matches!(error.kind(), UnexpectedEof | NotSeekable) => Ok(false),
        read => read.map(|()| start == MAGIC),
    }
}

/// What a section holds. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SectionKind {
    Summary = 1,
    Filter = 2,
    Directory = 3,
    Blocks = 4,
    Patterns = 5,
    Slots = 6,
    AttributeFilter = 7,
    Recipients = 8,
    /// An empty, required section. It makes releases that do not know repeats refuse the index.
    Repeats = 9,
}

impl SectionKind {
    const KNOWN: std::ops::RangeInclusive<u16> = Self::Summary as u16..=Self::Repeats as u16;

    /// Whether a reader that ignored this kind of section would give wrong verdicts.
    fn is_required(self) -> bool {
        !matches!(self, Self::Slots | Self::AttributeFilter | Self::Recipients)
    }
}

/// Where a section lies in the file, and its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    pub offset: u64,
    pub length: usize,
    checksum: u64,
    build_id: u64,
}

impl Section {
    /// Reads the section into `bytes`, which must have its length, and verifies its checksum.
    pub fn read_into(&self, file: &File, bytes: &mut [u8]) -> Result<(), IndexError> {
        file.read_exact_at(bytes, self.offset)?;
        if xxh3_64_with_seed(bytes, self.build_id) != self.checksum {
            return Err(IndexError::Damaged(Damage::SectionChecksum));
        }
        Ok(())
    }

    pub fn read(&self, file: &File) -> Result<Vec<u8>, IndexError> {
        let mut bytes = vec![0; self.length];
        self.read_into(file, &mut bytes).map(|()| bytes)
    }
}

/// The header and section table of an index, read and checked.
pub struct Layout {
    pub build_id: u64,
    pub part_bits: u32,
    pub file_bytes: u64,
    sections: HashMap<(u16, u32), Section>,
}

impl Layout {
    pub fn read(file: &File) -> Result<Self, IndexError> {
        let file_bytes = file.metadata()?.len();
        if file_bytes < HEADER_BYTES as u64 || !is_index(file)? {
            return Err(IndexError::Damaged(Damage::NoHeader));
        }
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, 0)?;
        let (covered, mut checksum) = header.split_at(HEADER_BYTES - 8);
        if xxh3_64(covered) != checksum.get_u64_le() {
            return Err(IndexError::Damaged(Damage::HeaderChecksum));
        }
        let mut fields = &covered[MAGIC.len()..];
        let (format, canonical) = (fields.get_u32_le(), fields.get_u32_le());
        if !(1..=FORMAT_VERSION).contains(&format) {
            let format = Unsupported::Format { found: format, latest: FORMAT_VERSION };
            return Err(IndexError::Unsupported(format));
        }
        if canonical != CANONICAL_VERSION {
            return Err(IndexError::Unsupported(Unsupported::CanonicalForm(canonical)));
        }
        let (build_id, part_bits, count) =
            (fields.get_u64_le(), fields.get_u32_le(), fields.get_u32_le());
        let length = count as usize * ROW_BYTES;
        let table = Section {
            offset: fields.get_u64_le(),
            length,
            checksum: fields.get_u64_le(),
            build_id,
        };
        if table.offset.checked_add(length as u64) != Some(file_bytes) {
            return Err(IndexError::Damaged(Damage::WrongLength));
        }
        if part_bits > MAX_PART_BITS || count > MAX_SECTIONS {
            return Err(IndexError::Damaged(Damage::TooManySections));
        }
        let mut sections = HashMap::new();
        for mut row in table.read(file)?.chunks_exact(ROW_BYTES) {
            let (kind, is_required, number) =
                (row.get_u16_le(), row.get_u16_le() != 0, row.get_u32_le());
            let (offset, length, checksum) = (row.get_u64_le(), row.get_u64_le(), row.get_u64_le());
            if is_required && !SectionKind::KNOWN.contains(&kind) {
                return Err(IndexError::Unsupported(Unsupported::Section(kind)));
            }
            if offset.saturating_add(length) > table.offset {
                return Err(IndexError::Damaged(Damage::SectionOutsideFile));
            }
            sections.insert(
                (kind, number),
                Section { offset, length: length as usize, checksum, build_id },
            );
        }
        Ok(Self { build_id, part_bits, file_bytes, sections })
    }

    pub fn optional(&self, kind: SectionKind, number: usize) -> Option<Section> {
        self.sections.get(&(kind as u16, number as u32)).copied()
    }

    pub fn required(&self, kind: SectionKind, number: usize) -> Result<Section, IndexError> {
        self.optional(kind, number).ok_or(IndexError::Damaged(Damage::SectionMissing))
    }
}

/// Writes sections from several threads, in any order, and then the table and header.
pub struct LayoutWriter<'a> {
    file: &'a File,
    pub build_id: u64,
    /// The end of the last section, and the section table so far.
    written: Mutex<(u64, Vec<u8>)>,
}

impl<'a> LayoutWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            build_id: fastrand::u64(..),
            written: Mutex::new((HEADER_BYTES as u64, Vec::new())),
        }
    }

    pub fn add(&self, kind: SectionKind, number: usize, bytes: &[u8]) -> io::Result<()> {
        self.add_numbered(kind as u16, kind.is_required(), number, bytes)
    }

    /// Adds a section by the stored number of its kind, which need not be a known one.
    pub(super) fn add_numbered(
        &self,
        kind: u16,
        is_required: bool,
        number: usize,
        bytes: &[u8],
    ) -> io::Result<()> {
        let checksum = xxh3_64_with_seed(bytes, self.build_id);
        let mut offset = {
            let (end, table) = &mut *lock(&self.written);
            table.put_u16_le(kind);
            table.put_u16_le(is_required.into());
            table.put_u32_le(number as u32);
            table.put_u64_le(*end);
            table.put_u64_le(bytes.len() as u64);
            table.put_u64_le(checksum);
            std::mem::replace(end, *end + bytes.len() as u64)
        };
        for page in pages(offset, bytes) {
            self.file.write_all_at(page, offset)?;
            offset += page.len() as u64;
        }
        Ok(())
    }

    pub fn finish(self, format_version: u32, part_bits: u32) -> io::Result<()> {
        let (end, table) = std::mem::take(&mut *lock(&self.written));
        let mut header = MAGIC.to_vec();
        header.put_u32_le(format_version);
        header.put_u32_le(CANONICAL_VERSION);
        header.put_u64_le(self.build_id);
        header.put_u32_le(part_bits);
        header.put_u32_le((table.len() / ROW_BYTES) as u32);
        header.put_u64_le(end);
        header.put_u64_le(xxh3_64_with_seed(&table, self.build_id));
        header.put_u64_le(xxh3_64(&header));
        self.file.write_all_at(&table, end)?;
        self.file.write_all_at(&header, 0)
    }
}
