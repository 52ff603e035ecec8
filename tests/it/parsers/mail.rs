//! Links, display names, subjects and `Received` lines.

use std::collections::HashSet;

use bloomgate::address::canonical_domain;
use bloomgate::extract::{Link, LinkLimit, LinkScanner, display_names, edge_hop, subject};
use fastrand::Rng;

/// The size of the blocks in which text is decoded.
const BLOCK_BYTES: usize = 16 << 10;

pub fn check(input: &[u8]) {
    assert!(display_names(input).iter().all(|name| !name.is_empty()));
    subject(input);
    let hop = edge_hop(input.split(|&byte| byte == b'\n'), |_| false);
    assert!(hop.is_none_or(|hop| !hop.address.is_loopback()));

    let mut random = Rng::with_seed(input.len() as u64);
    for kind in ["message/rfc822", "text/html", "text/plain; format=flowed; delsp=yes"] {
        let whole = links(kind, input, || usize::MAX);
        assert_eq!(links(kind, input, || random.usize(1..20)), whole);
        for link in whole.iter().flatten() {
            if let Link::Host(name) = link {
                assert!(!name.is_empty() && canonical_domain(name) == *name, "{name}");
            }
        }
        if kind.starts_with("text") {
            // The end of a block falls somewhere into the input.
            let padding = vec![b'\n'; BLOCK_BYTES - random.usize(..=input.len()) % BLOCK_BYTES];
            let [shifted, near] = [&padding[..], b"\n"].map(|start| [start, input].concat());
            let set = |body| links(kind, body, || usize::MAX).map(HashSet::<_>::from_iter);
            assert_eq!(set(&shifted), set(&near));
        }
    }
}

fn links(
    kind: &str,
    mut body: &[u8],
    mut length: impl FnMut() -> usize,
) -> Result<Vec<Link>, LinkLimit> {
    let mut scanner = LinkScanner::default();
    scanner.header(b"Content-Type", kind.as_bytes());
    while !body.is_empty() {
        let chunk;
        (chunk, body) = body.split_at(length().min(body.len()));
        scanner.body(chunk);
    }
    scanner.finish()
}
