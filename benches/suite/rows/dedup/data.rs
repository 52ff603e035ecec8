//! Lines with repeats, and what a right result looks like.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::bench::{Bench, generate};
use crate::lists::Shape;

pub struct Data {
    pub path: PathBuf,
    /// The digest of the distinct lines, in first-seen order.
    pub distinct: Digest,
}

/// A checksum of a sequence of lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub lines: u64,
    /// The part of the checksum that does not depend on the order.
    pub content: u64,
    order: u64,
}

impl Digest {
    fn add(&mut self, line: &[u8]) {
        self.lines += 1;
        self.content = self.content.wrapping_add(xxh3_64(line));
        self.order = self.order.wrapping_add(self.content);
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 18, File::open(path)?);
        let (mut digest, mut line) = (Self::default(), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 {
            digest.add(line.strip_suffix(b"\n").unwrap_or(b"a line without its end"));
            line.clear();
        }
        Ok(digest)
    }
}

impl Data {
    /// New lines are spread evenly, and a repeat is of any earlier distinct line alike.
    pub fn generate(bench: &Bench, lines: u64, percent_repeats: u64) -> Result<Self> {
        let path = bench.scratch.join("input");
        _ = fs::remove_file(&path);
        let (mut distinct, mut random) = (Digest::default(), fastrand::Rng::with_seed(1));
        let path = generate(path, 0..lines, |n, line| {
            let is_new = distinct.lines * 100 <= n * (100 - percent_repeats);
            let number = if is_new { distinct.lines } else { random.u64(..distinct.lines) };
            Shape::Mailboxes.push_entry(number, line);
            if is_new {
                distinct.add(line.as_bytes());
            }
        })?;
        Ok(Self { path, distinct })
    }
}
