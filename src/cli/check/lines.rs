//! Answering a stream of lines on all cores, in order.

use std::io::{self, Read, Write};
use std::sync::{Mutex, mpsc};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::parallel;

const CHUNK_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 1 << 20;

/// Has `answer` append its output for each line that is not blank. Whatever has arrived is
/// answered at once, so a script can ask and wait.
pub fn answer_each(
    input: impl Read + Send,
    output: impl Write + Send,
    answer: impl Fn(&str, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    // The output is handed from each chunk to the next.
    let (first, output_for_next) = mpsc::channel();
    _ = first.send(output);
    let shared =
        Mutex::new((Chunks { input, unfinished: Vec::new(), at_end: false }, output_for_next));
    let results = parallel::on_threads(parallel::cores(), || {
        let (mut buffer, mut answers) = (Vec::new(), Vec::new());
        loop {
            let (hand_on, for_next) = mpsc::channel();
            let (length, turn) = {
                let (chunks, output_for_next) =
                    &mut *shared.lock().expect("reading does not panic");
                let Some(length) = chunks.next(&mut buffer)? else { return Ok(()) };
                (length, std::mem::replace(output_for_next, for_next))
            };
            answers.clear();
            for_each_line(&buffer[..length], |line| answer(line, &mut answers));
            // Without an output, an earlier chunk has failed and reports why.
            let Ok(mut output) = turn.recv() else { return Ok(()) };
            output.write_all(&answers)?;
            output.flush()?;
            _ = hand_on.send(output);
        }
    });
    results.into_iter().collect()
}

#[inline]
fn for_each_line(bytes: &[u8], mut visit: impl FnMut(&str)) {
    let text = encoding_rs::UTF_8.decode_without_bom_handling(bytes).0;
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        match text[start..end].trim_ascii() {
            "" => {}
            line => visit(line),
        }
        start = end + 1;
    }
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
