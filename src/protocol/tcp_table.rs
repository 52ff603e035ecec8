//! Postfix's tcp_table(5): one percent-encoded line each way.

use std::borrow::Cow;
use std::io::Write;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::access::Lookup;
use super::{Decoded, Malformed, decode_line};

pub const MAX_LINE_BYTES: usize = 100_000;

const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The key of a `get` request.
pub fn decode(input: &[u8]) -> Decoded<Cow<'_, [u8]>> {
    let Some((line, length)) = decode_line(input, MAX_LINE_BYTES)? else {
        return Ok(None);
    };
    let key = line.strip_prefix(b"get ").ok_or(Malformed::Expected("a line like `get KEY`"))?;
    Ok(Some((percent_decode(key).into(), length)))
}

pub fn encode(lookup: &Lookup, output: &mut Vec<u8>) {
    let (code, text) = match lookup {
        Lookup::NotFound => return output.extend_from_slice(b"500 not%20listed\n"),
        Lookup::Found(action) => (200, &action.to_string()),
        Lookup::Failed(why) => (400, why),
    };
    _ = writeln!(output, "{code} {}", utf8_percent_encode(text, ENCODED));
}
