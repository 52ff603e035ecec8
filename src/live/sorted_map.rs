//! An ordered map of texts in compressed blocks. A changed copy shares the blocks that stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use zstd::bulk::Compressor;

/// Stands between a key and its value. Neither holds it, nor a line end.
pub const SEPARATOR: char = '\x1d';
const BLOCK_BYTES: usize = 32 << 10;
/// A smaller block is not worth compressing, and is joined to the next.
const SMALL_BLOCK_BYTES: usize = 4 << 10;
const CACHED_BLOCKS: usize = 256;

/// New values by key, with `None` for the keys to delete.
pub type Updates = BTreeMap<String, Option<String>>;

/// A run of `key SEPARATOR value` lines. It is stored as four bytes with the lines' length (0 if
/// they are not compressed), the first key and a line end, and then the lines.
#[derive(Clone)]
pub struct Block(pub Arc<[u8]>);

impl Block {
    fn pack(lines: &str, compressor: &mut Option<Compressor<'static>>) -> Self {
        let first = lines.split(SEPARATOR).next().unwrap_or_default();
        let packed = (lines.len() >= SMALL_BLOCK_BYTES).then(|| {
            let compressor =
                compressor.get_or_insert_with(|| Compressor::new(1).expect("level 1 exists"));
            compressor.compress(lines.as_bytes()).expect("it is all in memory")
        });
        let length = packed.as_ref().map_or(0, |_| lines.len() as u32).to_le_bytes();
        let body = packed.as_deref().unwrap_or(lines.as_bytes());
        Self([&length, first.as_bytes(), b"\n", body].concat().into())
    }

    fn parts(&self) -> Option<(u32, &[u8], &[u8])> {
        let (length, rest) = self.0.split_first_chunk()?;
        let end = memchr::memchr(b'\n', rest)?;
        Some((u32::from_le_bytes(*length), &rest[..end], &rest[end + 1..]))
    }

    fn first_key(&self) -> &[u8] {
        self.parts().map_or(&[], |(_, key, _)| key)
    }

    /// Returns the block's lines. It was packed here or has passed its checksum, so only a forged
    /// block fails, and gives none.
    fn unpack(&self) -> String {
        let bytes = self.parts().and_then(|(length, _, body)| match length {
            0 => Some(body.to_vec()),
            _ => zstd::bulk::decompress(body, length as usize).ok(),
        });
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    }
}

fn pairs(lines: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    lines.split_terminator('\n').filter_map(|line| {
        let at = memchr::memchr(SEPARATOR as u8, line.as_bytes())?;
        Some((&line[..at], &line[at + 1..]))
    })
}

#[derive(Clone, Default)]
pub struct SortedMap {
    /// In the order of their keys.
    pub blocks: Vec<Block>,
}

impl SortedMap {
    /// The index of the only block that can hold the key.
    fn position(&self, key: &str) -> usize {
        self.blocks.partition_point(|block| block.first_key() <= key.as_bytes()).saturating_sub(1)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let (found, value) = self.last_up_to(key)?;
        (found == key).then_some(value)
    }

    /// The pair with the greatest key that is not above this one.
    pub fn last_up_to(&self, key: &str) -> Option<(String, String)> {
        let lines = self.blocks.get(self.position(key))?.unpack();
        let (key, value) = pairs(&lines).take_while(|(other, _)| *other <= key).last()?;
        Some((key.into(), value.into()))
    }

    /// Maps the pairs from this key on with `pick`, unpacking one block at a time.
    pub fn scan<'a, T, F: FnMut(&str, &str) -> Option<T> + 'a>(
        &'a self,
        from: &str,
        mut pick: F,
    ) -> impl DoubleEndedIterator<Item = T> + use<'a, T, F> {
        let from = from.to_owned();
        self.blocks[self.position(&from)..].iter().flat_map(move |block| {
            let lines = block.unpack();
            let wanted = pairs(&lines).skip_while(|(key, _)| *key < &*from);
            wanted.filter_map(|(key, value)| pick(key, value)).collect::<Vec<_>>()
        })
    }

    /// Returns a copy with the updates applied.
    pub fn with(&self, updates: &Updates) -> Self {
        let (mut next, mut updates) = (Builder::default(), updates.iter().peekable());
        for (position, block) in self.blocks.iter().enumerate() {
            let end = self.blocks.get(position + 1).map(Block::first_key);
            let is_inside = |key: &str| end.is_none_or(|end| key.as_bytes() < end);
            let is_touched = updates.peek().is_some_and(|(key, _)| is_inside(key));
            if !is_touched && !(1..SMALL_BLOCK_BYTES).contains(&next.lines.len()) {
                next.flush();
                next.blocks.push(block.clone());
                continue;
            }
            for (key, value) in pairs(&block.unpack()) {
                let mut value = Some(value);
                while let Some((other, new)) = updates.next_if(|(other, _)| other.as_str() <= key) {
                    value = value.filter(|_| other != key);
                    next.push(other, new.as_deref());
                }
                next.push(key, value);
            }
            while let Some((key, new)) = updates.next_if(|(key, _)| is_inside(key)) {
                next.push(key, new.as_deref());
            }
        }
        updates.for_each(|(key, new)| next.push(key, new.as_deref()));
        next.flush();
        Self { blocks: next.blocks }
    }
}

/// Collects lines in key order, and packs them into blocks.
#[derive(Default)]
struct Builder {
    blocks: Vec<Block>,
    lines: String,
    /// Made for the first block that needs it, and reused for the others.
    compressor: Option<Compressor<'static>>,
}

impl Builder {
    fn push(&mut self, key: &str, value: Option<&str>) {
        let Some(value) = value else { return };
        if self.lines.len() >= 8 * BLOCK_BYTES {
            self.flush();
        }
        self.lines.push_str(key);
        self.lines.push(SEPARATOR);
        self.lines.push_str(value);
        self.lines.push('\n');
    }

    /// Packs the pending lines into blocks of about equal size.
    fn flush(&mut self) {
        let mut rest = self.lines.as_str();
        while !rest.is_empty() {
            let last = rest.len() / rest.len().div_ceil(BLOCK_BYTES) - 1;
            let end = memchr::memchr(b'\n', &rest.as_bytes()[last..]).expect("a line has an end");
            let (lines, later) = rest.split_at(last + end + 1);
            self.blocks.push(Block::pack(lines, &mut self.compressor));
            rest = later;
        }
        self.lines.clear();
    }
}

/// Pending updates to a map, with look-ups that see them.
#[derive(Default)]
pub struct Editor {
    pub updates: Updates,
    /// Unpacked blocks by index, each with the offsets of its lines.
    cache: HashMap<usize, (String, Vec<usize>)>,
}

impl Editor {
    pub fn get(&mut self, base: &SortedMap, key: &str) -> Option<&str> {
        // A change goes through its keys in order, so most lie past all updates and need no search.
        if self.updates.last_key_value().is_some_and(|(last, _)| key <= last.as_str())
            && let Some(value) = self.updates.get(key)
        {
            return value.as_deref();
        }
        let position = base.position(key);
        let block = base.blocks.get(position)?;
        if self.cache.len() >= CACHED_BLOCKS {
            self.cache.clear();
        }
        let (lines, starts) = self.cache.entry(position).or_insert_with(|| {
            let lines = block.unpack();
            let ends = memchr::memchr_iter(b'\n', lines.as_bytes()).map(|end| end + 1);
            let starts = std::iter::once(0).chain(ends).filter(|&it| it < lines.len()).collect();
            (lines, starts)
        });
        let pair = |start: usize| pairs(&lines[start..]).next().unwrap_or_default();
        let found = starts.binary_search_by(|&start| pair(start).0.cmp(key)).ok()?;
        Some(pair(starts[found]).1)
    }
}
