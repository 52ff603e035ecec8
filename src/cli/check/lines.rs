//! Answering a stream of lines on all cores, in order.

use std::io::{self, Read, Write};
use std::sync::Mutex;

use crate::parallel::{self, Crew, Turns, lock};
use crate::scan::ByteSet;
use crate::text::{decoded, lossy};

const CHUNK_BYTES: usize = 256 << 10;
/// Few enough to stay in the processor's cache.
const LINES_AT_ONCE: usize = 256;
const MAX_LINE_BYTES: usize = 1 << 20;
const LINE_ENDS: ByteSet = ByteSet::of(&[b'\n'..=b'\n', b'\r'..=b'\r']);

/// Has `answer` append its output for the lines that are not blank. Whatever has arrived is
/// answered at once, so a script can ask and wait.
pub fn answer_each(
    input: impl Read + Send,
    output: impl Write + Send,
    answer: impl Fn(&[&str], &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let input = decoded(input);
    let chunks = Mutex::new((Chunks { input, unfinished: Vec::new(), at_end: false }, 0));
    let output = Turns::new(output);
    Crew::run(parallel::cores(), |crew| {
        let (mut buffer, mut answers) = (Vec::new(), Vec::new());
        loop {
            let (length, number) = {
                let (chunks, count) = &mut *lock(&chunks);
                let Some(length) = chunks.next(&mut buffer)? else { return Ok(()) };
                (length, std::mem::replace(count, *count + 1))
            };
            answers.clear();
            for_some_lines(&buffer[..length], |lines| answer(lines, &mut answers));
            output.take(crew, number, |output| {
                output.write_all(&answers).and_then(|()| output.flush())
            })?;
        }
    })
}

fn for_some_lines(bytes: &[u8], mut visit: impl FnMut(&[&str])) {
    let text = lossy(bytes);
    let mut lines = Vec::with_capacity(LINES_AT_ONCE);
    for line in LINE_ENDS.pieces(text.as_bytes()) {
        lines.extend(Some(text[line].trim_ascii()).filter(|line| !line.is_empty()));
        if lines.len() == LINES_AT_ONCE {
            visit(&lines);
            lines.clear();
        }
    }
    visit(&lines);
}

struct Chunks<R> {
    input: R,
    /// The start of a line whose end has not arrived.
    unfinished: Vec<u8>,
    at_end: bool,
}

impl<R: Read> Chunks<R> {
    /// Puts whole lines at the start of the buffer, and says how many bytes they take.
    fn next(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        // Stays set if a read fails, so that no other thread reads on.
        if std::mem::replace(&mut self.at_end, true) {
            return Ok(None);
        }
        let mut length = self.unfinished.len();
        buffer.resize(buffer.len().max(length), 0);
        buffer[..length].copy_from_slice(&self.unfinished);
        while length <= MAX_LINE_BYTES {
            buffer.resize(buffer.len().max(length + CHUNK_BYTES), 0);
            let fresh = length..length + self.input.read(&mut buffer[length..])?;
            if fresh.is_empty() {
                return Ok(Some(length));
            }
            length = fresh.end;
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', &buffer[fresh.clone()]) {
                let whole = fresh.start + last + 1;
                buffer[whole..length].clone_into(&mut self.unfinished);
                self.at_end = false;
                return Ok(Some(whole));
            }
        }
        Err(io::Error::other("standard input has a line of over 1 MiB; give one address a line"))
    }
}
