//! The file of a layer: a header, and one checksummed frame for each change. It only grows, so
//! older versions of a table share it with newer ones.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::file::if_found;
use crate::index::block::{BlockHandle, BlockRead, CHECKSUM_BYTES, Checksum, read_block};
use crate::index::draft::is_same_file;
use crate::index::error::{Damage, Unsupported};
use crate::index::{Draft, IndexError};
use crate::wait::Wait;

const MAGIC: [u8; 8] = *b"\x89BLMLY\r\n";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = MAGIC.len() + 4 + 8 + CHECKSUM_BYTES;
/// The size of a frame's length field with its own checksum. That checksum tells a damaged length
/// from a write that was cut off.
const LENGTH_BYTES: usize = 4 + CHECKSUM_BYTES;
const COPY_BYTES: u64 = 1 << 20;

/// One version's view of a layer's file, and the frames that it has not saved yet.
#[derive(Clone)]
pub struct Log {
    /// The build ID of the index that the layer belongs to.
    build_id: u64,
    file: Option<Arc<File>>,
    /// How much of the file belongs to this version.
    saved: u64,
    /// The bytes that follow `saved`, still in memory.
    unsaved: Arc<Vec<u8>>,
}

impl Log {
    pub fn new(build_id: u64) -> Self {
        let mut header = MAGIC.to_vec();
        header.put_u32_le(VERSION);
        header.put_u64_le(build_id);
        Checksum::of_layer(0, 0).append(&mut header, 0);
        Self { build_id, file: None, saved: 0, unsaved: header.into() }
    }

    /// Opens a log, and visits each whole frame with its offset. `None` if the file belongs to
    /// another index.
    pub fn open(
        file: File,
        build_id: u64,
        mut visit: impl FnMut(u32, &[u8]) -> Result<(), IndexError>,
    ) -> Result<Option<Self>, IndexError> {
        let mut input = BufReader::with_capacity(1 << 16, &file);
        let mut next = |length: usize| {
            let mut bytes = Vec::new();
            input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
            io::Result::Ok((bytes.len() == length).then_some(bytes))
        };
        let no_header = || IndexError::Damaged(Damage::NoLayerHeader);
        let header = next(HEADER_BYTES)?.ok_or_else(no_header)?;
        let mut fields =
            Checksum::of_layer(0, 0).verify(&header)?.strip_prefix(&MAGIC).ok_or_else(no_header)?;
        match (fields.get_u32_le(), fields.get_u64_le()) {
            (_, other) if other != build_id => return Ok(None),
            (VERSION, _) => {}
            (other, _) => return Err(IndexError::Unsupported(Unsupported::LayerFormat(other))),
        }
        let mut saved = HEADER_BYTES as u64;
        while let Some(length) = next(LENGTH_BYTES)? {
            let checksum = Checksum::of_layer(build_id, saved);
            let length = checksum.verify(&length)?.get_u32_le() as usize + CHECKSUM_BYTES;
            let Some(frame) = next(length)? else { break };
            let offset = offset_within_limit(saved + LENGTH_BYTES as u64, length)?;
            visit(offset, checksum.verify(&frame)?)?;
            saved += (LENGTH_BYTES + length) as u64;
        }
        Ok(Some(Self { build_id, file: Some(file.into()), saved, unsaved: Arc::default() }))
    }

    pub fn bytes(&self) -> u64 {
        self.saved + self.unsaved.len() as u64
    }

    /// Adds a frame in memory, and returns its offset.
    pub fn push(&mut self, frame: &[u8]) -> Result<u32, IndexError> {
        let offset = offset_within_limit(self.bytes() + LENGTH_BYTES as u64, frame.len())?;
        let checksum = Checksum::of_layer(self.build_id, self.bytes());
        let out = Arc::make_mut(&mut self.unsaved);
        for part in [&(frame.len() as u32).to_le_bytes(), frame] {
            let start = out.len();
            out.extend_from_slice(part);
            checksum.append(out, start);
        }
        Ok(offset)
    }

    /// Visits the rows of a block inside a frame.
    pub fn read(
        &self,
        block: BlockHandle,
        wait: Wait,
        visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
    ) -> BlockRead {
        match &self.file {
            Some(file) if block.offset < self.saved => read_block(file, block, wait, visit),
            _ => {
                let bytes = &self.unsaved[(block.offset - self.saved) as usize..][..block.length];
                visit(block.checksum.verify(bytes)?).map(Ok)
            }
        }
    }

    /// Saves the unsaved frames. It appends if the file ends where this version does, and otherwise
    /// replaces the file.
    pub fn save(&self, path: &Path) -> io::Result<Self> {
        let file = match &self.file {
            Some(own) if self.append(own, path)? => own.clone(),
            _ => self.write_whole(path)?.into(),
        };
        Ok(Self { file: Some(file), saved: self.bytes(), unsaved: Arc::default(), ..*self })
    }

    /// Appends the unsaved frames to the file at `path`. Returns false, and writes nothing, if that
    /// file is gone, replaced or of another length.
    fn append(&self, own: &File, path: &Path) -> io::Result<bool> {
        let Some(file) = if_found(File::options().write(true).open(path))? else {
            return Ok(false);
        };
        file.lock()?;
        if !(is_same_file(path, own)? && file.metadata()?.len() == self.saved) {
            return Ok(false);
        }
        file.write_all_at(&self.unsaved, self.saved)?;
        file.sync_data().map(|()| true)
    }

    /// Replaces the file at `path` with the saved and the unsaved frames.
    fn write_whole(&self, path: &Path) -> io::Result<File> {
        let draft = Draft::replacing(path)?;
        if let Some(own) = &self.file {
            for offset in (0..self.saved).step_by(COPY_BYTES as usize) {
                let mut bytes = vec![0; COPY_BYTES.min(self.saved - offset) as usize];
                own.read_exact_at(&mut bytes, offset)?;
                draft.file().write_all_at(&bytes, offset)?;
            }
        }
        draft.file().write_all_at(&self.unsaved, self.saved)?;
        let file = draft.file().try_clone()?;
        draft.commit().map(|()| file)
    }
}

/// Narrows an offset to 32 bits. Fails if `length` bytes from there would not be addressable.
fn offset_within_limit(offset: u64, length: usize) -> Result<u32, IndexError> {
    match u32::try_from(offset + length as u64) {
        Ok(_) => Ok(offset as u32),
        Err(_) => Err(IndexError::LayerTooLarge),
    }
}
