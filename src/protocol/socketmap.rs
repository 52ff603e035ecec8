//! The socketmap protocol of Sendmail and Postfix: one netstring each way.

use std::io::Write;

use super::access::Lookup;
use super::{Decoded, Malformed, split_at_byte};
use crate::entry::Field;

/// The longest request. Postfix sets the same limit for answers.
pub const MAX_REQUEST_BYTES: usize = 100_000;
const MAX_DIGITS: usize = 9;

/// Decodes the first request into the name of the map and the key.
pub fn decode(input: &[u8]) -> Decoded<(&[u8], &[u8])> {
    let digits = input.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    let length = input[..digits].iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    if length > MAX_REQUEST_BYTES {
        return Err(Malformed::TooLong(MAX_REQUEST_BYTES));
    }
    let end = digits + 1 + length;
    match (input.get(digits), input.get(end)) {
        (None, _) | (Some(b':'), None) => Ok(None),
        (Some(b':'), Some(b',')) => {
            let request = split_at_byte(&input[digits + 1..end], b' ')
                .ok_or(Malformed::Expected("a map name, a space and a key"))?;
            Ok(Some((request, end + 1)))
        }
        _ => Err(Malformed::Expected("a netstring")),
    }
}

/// The field that a map of this name is asked about.
pub fn field_of(map: &[u8]) -> Field {
    match map {
        b"client" => Field::Client,
        b"helo" => Field::Helo,
        _ => Field::Sender,
    }
}

pub fn encode(lookup: &Lookup, output: &mut Vec<u8>) {
    let text = match lookup {
        Lookup::NotFound => return output.extend_from_slice(b"9:NOTFOUND ,"),
        Lookup::Found(action) => format!("OK {action}"),
        Lookup::Failed(why) => format!("TEMP {why}"),
    };
    _ = write!(output, "{}:{text},", text.len());
}
