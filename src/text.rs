//! Turning the bytes of a file, as people save it, into text.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass as they
/// are, valid or not.
pub fn decoded<R: Read>(input: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Invalid bytes become U+FFFD, as with `String::from_utf8_lossy`, which is slower.
#[inline]
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(bytes).0
}
