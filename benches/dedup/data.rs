//! Generated addresses of 28 bytes on average, and what a right result looks like.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

const DOMAINS: u64 = 10_000;

pub struct Data {
    pub path: PathBuf,
    /// Of the distinct lines, in first-seen order.
    pub distinct: Digest,
}

/// Stands for a sequence of lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub lines: u64,
    /// The same for any order.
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
            digest.add(&line);
            line.clear();
        }
        Ok(digest)
    }
}

impl Data {
    /// New lines are spread evenly, and a repeat is of any earlier distinct line alike.
    pub fn generate(dir: &Path, lines: u32, percent_repeats: u8) -> io::Result<Self> {
        let path = dir.join("input");
        let mut file = BufWriter::with_capacity(1 << 20, File::create(&path)?);
        let (mut distinct, mut line) = (Digest::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for n in 0..u64::from(lines) {
            let is_new = distinct.lines * 100 <= n * u64::from(100 - percent_repeats);
            let id = if is_new { distinct.lines } else { random.u64(..distinct.lines) };
            write_address(&mut line, id as u32);
            file.write_all(&line)?;
            if is_new {
                distinct.add(&line);
            }
        }
        // Otherwise the first tool would share the disk with this file.
        file.into_inner()?.sync_all()?;
        Ok(Self { path, distinct })
    }
}

fn write_address(line: &mut Vec<u8>, id: u32) {
    let letters = |number: u64, count| {
        (0..count)
            .scan(number, |rest, _| Some(b'a' + (std::mem::replace(rest, *rest / 26) % 26) as u8))
    };
    let noise = xxh3_64(&id.to_le_bytes());
    let domain = xxh3_64(&(noise % DOMAINS).to_le_bytes());
    line.clear();
    // An odd factor shuffles the numbers one to one, and seven letters hold any of them.
    line.extend(letters(id.wrapping_mul(0x9e37_79b1).into(), 7));
    line.extend(letters(noise, noise >> 61));
    line.push(b'@');
    line.extend(letters(domain, 4 + (domain >> 61)));
    line.extend_from_slice(b".example\n");
}
