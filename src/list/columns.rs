//! What the titles of CSV columns and the names of JSON fields mean.

pub fn is_sender_title(title: &str) -> bool {
    ["email", "sender", "address", "domain"].iter().any(|known| known.eq_ignore_ascii_case(title))
}
