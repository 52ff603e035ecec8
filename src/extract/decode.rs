//! Transfer encodings and charsets, a block at a time.
//!
//! Like a mail reader, these pass over bad bytes, where `mail-parser`'s decoders give up.

use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::charsets::map::charset_decoder;
use mail_parser::decoders::quoted_printable::quoted_printable_decode_char;
use memchr::{memchr, memrchr};

use crate::scan::ByteSet;

const NOT_BASE64: ByteSet =
    ByteSet::other_than(&[b'A'..=b'Z', b'a'..=b'z', b'/'..=b'9', b'+'..=b'+', b'='..=b'=']);
/// No line of a valid mail is longer.
pub const MAX_LINE_BYTES: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Transfer {
    #[default]
    Identity,
    Base64,
    QuotedPrintable,
}

impl Transfer {
    /// Decodes `raw`, and leaves in it what only the next block can complete.
    pub fn decode(self, raw: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
        match self {
            Self::Identity => std::mem::take(raw),
            Self::Base64 => base64(raw, is_last),
            Self::QuotedPrintable => quoted_printable(raw, is_last),
        }
    }
}

fn base64(raw: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
    let mut digits = Vec::with_capacity(raw.len() + 1);
    NOT_BASE64.pieces(raw).for_each(|piece| digits.extend_from_slice(&raw[piece]));
    raw.clear();
    if is_last {
        digits.push(b'=');
    }
    let unpadded = digits.len() - memrchr(b'=', &digits).map_or(0, |at| at + 1);
    raw.extend(digits.drain(digits.len() - unpadded % 4..));
    base64_decode(&digits).unwrap_or_default()
}

fn quoted_printable(raw: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
    let (mut done, mut rest) = (Vec::with_capacity(raw.len()), &raw[..]);
    loop {
        let (plain, escape) = rest.split_at(memchr(b'=', rest).unwrap_or(rest.len()));
        done.extend_from_slice(plain);
        rest = escape;
        let Some(after) = escape.get(1..) else { break };
        let blanks = after.iter().take(MAX_LINE_BYTES).take_while(|byte| b" \t\r".contains(byte));
        let blanks = blanks.count();
        let byte =
            after.first_chunk().and_then(|&[high, low]| quoted_printable_decode_char(high, low));
        rest = if let Some(byte) = byte {
            done.push(byte);
            &after[2..]
        } else if after.get(blanks) == Some(&b'\n') {
            &after[blanks + 1..]
        } else if !is_last && after.len() <= blanks.max(1) {
            break;
        } else {
            done.push(b'=');
            after
        };
    }
    raw.drain(..raw.len() - rest.len());
    done
}

pub enum Charset {
    Web(Decoder),
    /// UTF-7, with the unfinished base64 run at the end of the last block.
    Utf7(Vec<u8>),
}

impl Charset {
    /// Picks the decoder for a charset label. Text with no label or an unknown one is read as
    /// UTF-8, which keeps all that is ASCII.
    pub fn new(label: &str, first_block: &[u8]) -> Self {
        let label = label.trim().to_ascii_lowercase();
        if label.ends_with("utf-7") {
            return Self::Utf7(Vec::new());
        }
        let encoding = match Encoding::for_label_no_replacement(label.as_bytes()) {
            // The label leaves the byte order open. ASCII text in big-endian begins with a zero.
            Some(named) if named == UTF_16LE && first_block.first() == Some(&0) => UTF_16BE,
            Some(named) if label != "us-ascii" => named,
            _ => UTF_8,
        };
        Self::Web(encoding.new_decoder())
    }

    pub fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        match self {
            Self::Web(decoder) => {
                let room = decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
                let mut text = String::with_capacity(room);
                let _all_read = decoder.decode_to_string(bytes, &mut text, is_last);
                text
            }
            Self::Utf7(held) => {
                held.extend_from_slice(bytes);
                if is_last {
                    held.push(b'\n');
                }
                let end = NOT_BASE64.positions(held).last().map_or(held.len(), |at| at + 1);
                let whole = held.drain(..end);
                charset_decoder(b"utf-7").map(|decode| decode(whole.as_slice())).unwrap_or_default()
            }
        }
    }
}

/// Joins the lines of `format=flowed; delsp=yes` text (RFC 3676), which may break inside a word.
#[derive(Default)]
pub struct Unflow {
    /// A blank at the end of the last block, and perhaps a CR.
    held: String,
    is_after_break: bool,
}

impl Unflow {
    pub fn join(&mut self, block: &str) -> String {
        let text = std::mem::take(&mut self.held) + block;
        let mut joined = String::with_capacity(text.len());
        for mut line in text.split_inclusive('\n') {
            if self.is_after_break {
                line = line.trim_start_matches('>');
                self.is_after_break = line.is_empty();
                line = line.strip_prefix(' ').unwrap_or(line);
            }
            match line.trim_end_matches('\n').trim_end_matches('\r').strip_suffix(' ') {
                Some(flowed) if line.ends_with('\n') => {
                    joined += flowed;
                    self.is_after_break = true;
                }
                Some(start) if line.len() - start.len() <= 2 => {
                    joined += start;
                    self.held += &line[start.len()..];
                }
                _ => joined += line,
            }
        }
        joined
    }
}
