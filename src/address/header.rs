//! The addresses in a `From`, `Sender` or `Reply-To` header.

use mail_parser::HeaderValue;
use mail_parser::parsers::MessageStream;

/// Every address in a header's raw value, as written there.
pub fn header_addresses(value: &[u8]) -> Vec<String> {
    let line = [value, b"\n"].concat();
    match MessageStream::new(&line).parse_address() {
        HeaderValue::Address(all) => {
            all.iter().filter_map(|one| Some(one.address()?.to_owned())).collect()
        }
        _ => Vec::new(),
    }
}
