//! The bytes of a store's file: a header, the blocks of a state, and the commits that were
//! appended since. Checksums cover every byte.
//!
#![doc = include_str!("format.md")]

use std::io::{self, Read, Write};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::sorted_map::{Block, SEPARATOR, SortedMap};
use super::state::{Commit, MAPS, State};

const MAGIC: u64 = u64::from_le_bytes(*b"BGLIVE\r\n");
/// Version 1 was a redb database.
const VERSION: u64 = 2;
pub const HEADER_BYTES: usize = 40;
/// The kind of a frame that holds a commit. A frame of a lower kind holds a block of the map with
/// that number.
const COMMIT: u8 = MAPS as u8;
/// The bytes of a frame's length, kind and checksum.
const FRAME_OVERHEAD: u64 = 13;

/// Why no state could be read from a file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("is missing")]
    Missing,
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}")]
    Format(u64),
    #[error("cannot be read ({0})")]
    Io(#[from] io::Error),
}

/// The start of a file. It is written after the frames that it counts, so a file that was cut short
/// can be told from one whose last commit was never finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub length: u64,
    pub generation: u64,
}

impl Header {
    pub fn to_bytes(self) -> Vec<u8> {
        let words = [MAGIC, VERSION, self.length, self.generation].map(u64::to_le_bytes);
        [words.as_flattened(), &xxh3_64(words.as_flattened()).to_le_bytes()].concat()
    }

    pub fn read(input: &mut impl Read) -> Result<Self, ReadError> {
        let mut words = [[0; 8]; 5];
        fill(input, words.as_flattened_mut())?;
        let [magic, version, length, generation, checksum] = words.map(u64::from_le_bytes);
        if magic != MAGIC || checksum != xxh3_64(words[..4].as_flattened()) {
            return Err(ReadError::Damaged);
        }
        if version == VERSION {
            Ok(Self { length, generation })
        } else {
            Err(ReadError::Format(version))
        }
    }
}

fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<(), ReadError> {
    input.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => ReadError::Damaged,
        _ => error.into(),
    })
}

/// The end of the frames so far, where the next one goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FramesEnd {
    pub length: u64,
    /// The checksum of the last frame. It seeds that of the next, so frames of two files do not
    /// mix.
    checksum: u64,
    /// The length of the frames that hold commits.
    pub commit_bytes: u64,
}

impl FramesEnd {
    const START: Self = Self { length: HEADER_BYTES as u64, checksum: 0, commit_bytes: 0 };

    fn after(self, kind: u8, payload: &[u8]) -> Self {
        let size = payload.len() as u64 + FRAME_OVERHEAD;
        Self {
            length: self.length + size,
            checksum: xxh3_64_with_seed(payload, self.checksum.wrapping_add(kind.into())),
            commit_bytes: self.commit_bytes + if kind == COMMIT { size } else { 0 },
        }
    }

    fn write_frame(self, out: &mut impl Write, kind: u8, payload: &[u8]) -> io::Result<Self> {
        let (length, next) = ((payload.len() as u32).to_le_bytes(), self.after(kind, payload));
        let parts = [&length[..], &[kind], payload, &next.checksum.to_le_bytes()];
        parts.into_iter().try_for_each(|part| out.write_all(part)).map(|()| next)
    }

    pub fn write_commit(self, out: &mut impl Write, commit: &Commit) -> io::Result<Self> {
        let mut text = serde_json::to_vec(&commit.meta)?;
        for (map, updates) in commit.updates.iter().enumerate() {
            for (key, value) in updates {
                write!(text, "\n{map}{key}")?;
                value.iter().try_for_each(|value| write!(text, "{SEPARATOR}{value}"))?;
            }
        }
        self.write_frame(out, COMMIT, &text)
    }

    /// Reads the next frame, which must end by `limit`. Returns its kind, its payload and the new
    /// end.
    fn read_frame(
        self,
        input: &mut impl Read,
        limit: u64,
    ) -> Result<(u8, Vec<u8>, Self), ReadError> {
        let (mut head, mut checksum) = ([0; 5], [0; 8]);
        fill(input, &mut head)?;
        let [length @ .., kind] = head;
        let length = u32::from_le_bytes(length);
        if self.length + u64::from(length) + FRAME_OVERHEAD > limit {
            return Err(ReadError::Damaged);
        }
        let mut payload = vec![0; length as usize];
        fill(input, &mut payload)?;
        fill(input, &mut checksum)?;
        let next = self.after(kind, &payload);
        let is_sound = next.checksum == u64::from_le_bytes(checksum);
        if is_sound { Ok((kind, payload, next)) } else { Err(ReadError::Damaged) }
    }
}

/// Writes all that follows the header of a new file.
pub fn write_state(out: &mut impl Write, state: &State) -> io::Result<FramesEnd> {
    let mut end = FramesEnd::START;
    for (kind, map) in (0..).zip(&state.maps) {
        for block in &map.blocks {
            end = end.write_frame(out, kind, &block.0)?;
        }
    }
    end.write_commit(out, &Commit { meta: state.meta.clone(), ..Commit::default() })
}

/// The last intact state in a file.
pub struct StoreFile {
    pub state: State,
    pub end: FramesEnd,
    /// If false, the file is damaged, and may have held later commits.
    pub is_whole: bool,
}

/// Reads a file of `length` bytes, up to its first damaged frame.
pub fn read(mut input: impl Read, length: u64) -> Result<StoreFile, ReadError> {
    let header = match Header::read(&mut input) {
        Err(ReadError::Damaged) => None,
        header => Some(header?),
    };
    let limit = header.map_or(length, |header| header.length.min(length));
    let (mut maps, mut end) = (<[SortedMap; MAPS]>::default(), FramesEnd::START);
    let mut appended: Option<Commit> = None;
    while end.length < limit {
        let (kind, payload, next) = match end.read_frame(&mut input, limit) {
            Err(ReadError::Damaged) => break,
            frame => frame?,
        };
        match maps.get_mut(usize::from(kind)) {
            Some(map) => map.blocks.push(Block(payload.into())),
            None => {
                add_commit(appended.get_or_insert_default(), &payload).ok_or(ReadError::Damaged)?
            }
        }
        end = next;
    }
    // The blocks are all there only if a commit follows them.
    let commit = appended.ok_or(ReadError::Damaged)?;
    let is_whole =
        header == Some(Header { length: end.length, generation: commit.meta.generation });
    Ok(StoreFile { state: State { maps, ..State::default() }.with(&commit), end, is_whole })
}

/// Builds one file from the intact frames of two, preferring the first. Each checksum is seeded
/// with the one before, so frames of files that never were equal do not mix.
pub fn spliced(files: [&[u8]; 2]) -> Vec<u8> {
    let header = files.into_iter().find_map(|mut file| Header::read(&mut file).ok());
    let (mut bytes, mut end) =
        (header.map_or(vec![0; HEADER_BYTES], Header::to_bytes), FramesEnd::START);
    loop {
        let sound_frame = files.into_iter().find_map(|file| {
            let (.., next) =
                end.read_frame(&mut file.get(bytes.len()..)?, file.len() as u64).ok()?;
            Some((&file[bytes.len()..next.length as usize], next))
        });
        let Some((frame, next)) = sound_frame else { return bytes };
        bytes.extend(frame);
        end = next;
    }
}

/// Adds the commit in `payload` to the earlier ones. `None` if it is malformed.
fn add_commit(all: &mut Commit, payload: &[u8]) -> Option<()> {
    let mut lines = str::from_utf8(payload).ok()?.split('\n');
    all.meta = serde_json::from_str(lines.next()?).ok()?;
    for line in lines {
        let (map, update) = line.split_at_checked(1)?;
        let (key, value) = update.split_once(SEPARATOR).unzip();
        let updates = all.updates.get_mut(map.parse::<usize>().ok()?)?;
        updates.insert(key.unwrap_or(update).into(), value.map(Into::into));
    }
    Some(())
}
